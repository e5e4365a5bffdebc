"""The page at /, in headless Chromium."""

import functools
import http.server
import os
import shutil
import threading

import pytest
from selenium import webdriver
from selenium.webdriver.support.select import Select
from serving import serve

from bench.server import wait_for

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and its driver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1100,1400"):
        options.add_argument(f"--{flag}")
    options.add_argument("--no-proxy-server")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as chrome:
        yield chrome


def text(browser, name):
    return browser.find_element("id", name).get_property("textContent")


def try_prompt(browser, prompt):
    browser.find_element("id", "prompt").clear()
    browser.find_element("id", "prompt").send_keys(prompt)
    browser.find_element("id", "send").click()
    wait_for(lambda: text(browser, "send") == "Send")
    assert text(browser, "try-problem") == ""
    return text(browser, "answer")


def picture(browser):
    return browser.execute_script("return document.getElementById('plan').shadowRoot?.textContent")


def test_the_page_shows_the_cluster_and_keeps_text_as_text(browser, tiny_model, tmp_path):
    model = tmp_path / MARKUP
    model.symlink_to(tiny_model("qwen2"))
    with serve(model, tmp_path / "state", "--echo", env={"SPILLWAY_API_KEY": "key"}) as server:
        server.start_batch([{"prompt": "A", "max_tokens": 2}] * 3)
        browser.get(server.url)
        wait_for(browser.find_element("id", "key").is_displayed)
        browser.find_element("id", "key").send_keys("key")
        assert "rank 1" in wait_for(lambda: picture(browser)).lower()
        wait_for(lambda: "3 of 3 rows" in text(browser, "jobs"))
        assert text(browser, "state") == "ready" and text(browser, "model") == str(model)
        assert text(browser, "ranks").count("ready") == 2

        assert not browser.find_element("id", "chat").is_selected()
        answer = try_prompt(browser, MARKUP)
        assert answer.startswith(MARKUP) and answer == server.complete(MARKUP, max_tokens=64)
        assert not browser.execute_script(
            "return [document, document.getElementById('plan').shadowRoot]"
            ".some((root) => root.querySelector('img'))"
        )
        loaded = browser.execute_script("return performance.getEntriesByType('resource')")
        assert loaded and all(entry["name"].startswith(server.url) for entry in loaded)
        assert all("401" in entry["message"] for entry in browser.get_log("browser"))
        if path := os.environ.get("SPILLWAY_SCREENSHOT"):
            browser.save_screenshot(path)


def test_the_page_starts_in_chat_mode_for_an_instruct_model(browser, tiny_model, tmp_path):
    with serve(tiny_model("llama"), tmp_path, ranks=1) as server:
        browser.get(server.url)
        wait_for(lambda: picture(browser))
        chat = [{"role": "user", "content": "Hello"}]
        reply = server.openai.chat.completions.create(model="any", messages=chat, max_tokens=64)
        assert try_prompt(browser, "Hello") == reply.choices[0].message.content


def test_the_page_translates_and_another_origin_cannot(browser, tiny_model, tmp_path):
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        serve(tiny_model("m2m100"), tmp_path / "state", "--max-tokens", 8) as server,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as other,
    ):
        browser.get(server.url)
        wait_for(lambda: picture(browser))
        Select(browser.find_element("id", "source")).select_by_visible_text("English")
        Select(browser.find_element("id", "target")).select_by_visible_text("French")
        expected = server.complete("Hi Sam.", source_lang="en", target_lang="fr")
        assert try_prompt(browser, "Hi Sam.") == expected

        before = server.get("/status")["generated_tokens"]
        threading.Thread(target=other.serve_forever, daemon=True).start()
        browser.get(f"http://127.0.0.1:{other.server_port}")
        browser.execute_async_script(
            "fetch(arguments[0], {method: 'POST', mode: 'no-cors', body: arguments[1]})"
            ".then(() => arguments[2](), () => arguments[2]())",
            f"{server.url}/translate",
            '{"q": "Hi", "source": "en", "target": "fr"}',
        )
        other.shutdown()
        assert 'route="/translate",status="403"} 1' in server.http.get("/metrics").text
        assert server.get("/status")["generated_tokens"] == before
