"use strict";

const $ = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;

// Strings become text nodes, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const row = (...cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));

function showProblem(id, message) {
  $(id).textContent = message ?? "";
  $(id).hidden = !message;
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value}`;
  const reply = await fetch(path, { ...options, headers });
  if (reply.ok) return reply;
  if (reply.status === 401) $("sign-in").hidden = false;
  const { error } = await reply.json();
  throw new Error(error.message ?? error);
}

// Live status

function rankRow(rank, before, seconds) {
  const kinds = ["compute", "disk_wait", "link_wait"];
  const shares = kinds.map((kind) => {
    const spent = rank[`${kind}_seconds`] - before?.[`${kind}_seconds`];
    return Math.min(1, Math.max(0, spent / seconds || 0));
  });
  const parts = kinds.map((className, i) =>
    element("span", { className, style: `width: ${percent(shares[i])}` }),
  );
  const bar = element("div", { className: "load" }, ...parts);
  return row(rank.rank, rank.host, rank.status, bar, ...shares.map(percent));
}

function jobRow({ id, status, request_counts: { total, completed, failed } }) {
  const bar = element("progress", { max: total || 1, value: completed + failed });
  return row(id, status, bar, `${completed + failed} of ${total} rows`, `${failed} failed`);
}

function showStatus(status, before, seconds) {
  $("state").textContent = $("state").dataset.state = status.status;
  showProblem("problem", status.error);
  $("ranks").replaceChildren(
    ...status.ranks.map((rank, i) => rankRow(rank, before?.ranks[i], seconds)),
  );
  if (status.status === "loading") return;
  const rate = Math.round((status.generated_tokens - before?.generated_tokens) / seconds || 0);
  $("model").textContent = status.model;
  $("load").textContent =
    `${status.running} running, ${status.waiting} waiting, ${rate} tokens a second, ` +
    `cache ${percent(status.cache_tokens_used / status.cache_tokens)} in use`;
  $("jobs").replaceChildren(...status.batches.map(jobRow));
  $("no-jobs").hidden = status.batches.length > 0;
}

async function showModel() {
  const languages = await (await call("languages")).json();
  for (const id of ["source", "target"]) {
    const choices = languages.map(({ code, name }) => new Option(name, code));
    $(id).replaceChildren(new Option("", ""), ...choices);
    $(id).parentElement.hidden = languages.length === 0;
  }
  $("chat").checked = languages.length === 0 && (await (await call("info")).json()).instruct;
  if (languages.length > 0) {
    $("chat-choice").hidden = true;
    $("max-tokens").value = "";
  }
  // The server draws this and escapes the names in it. A shadow root keeps its styles apart.
  const picture = await (await call("plan/picture")).text();
  $("plan").attachShadow({ mode: "open" }).innerHTML = picture;
}

async function watch() {
  let before, then;
  for (;;) {
    try {
      const status = await (await call("status")).json();
      const now = performance.now() / 1000;
      showStatus(status, before, now - then);
      [before, then] = [status, now];
      if (status.model && !$("plan").shadowRoot) await showModel();
    } catch (error) {
      $("state").textContent = $("state").dataset.state = "not connected";
      showProblem("problem", error.message);
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

// Trying the model

async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const whole = (unread + piece.value).split("\n\n");
    unread = whole.pop();
    for (const event of whole) {
      if (event.startsWith("data: {")) yield JSON.parse(event.slice("data: ".length));
    }
  }
}

function requestBody() {
  const text = $("prompt").value;
  return JSON.stringify({
    ...($("chat").checked ? { messages: [{ role: "user", content: text }] } : { prompt: text }),
    source_lang: $("source").value || null,
    target_lang: $("target").value || null,
    max_tokens: $("max-tokens").valueAsNumber || null,
    stream: true,
    stream_options: { include_usage: true },
  });
}

async function ask(signal) {
  const path = $("chat").checked ? "v1/chat/completions" : "v1/completions";
  const start = performance.now();
  const reply = await call(path, { method: "POST", body: requestBody(), signal });
  const losses = [];
  for await (const { error, choices, usage } of events(reply)) {
    if (error) throw new Error(error.message);
    for (const choice of choices.filter(({ index }) => index === 0)) {
      $("answer").append(choice.text ?? choice.delta.content);
      if (choice.finish_reason === "length") losses.push("cut at the limit");
      if (choice.prompt_truncated) losses.push("the prompt was cut");
      if (choice.unknown_tokens) losses.push(`${choice.unknown_tokens} unknown tokens left out`);
    }
    if (!usage) continue;
    const seconds = ((performance.now() - start) / 1000).toFixed(1);
    const speed = `${usage.completion_tokens} tokens in ${seconds} s`;
    $("usage").textContent = [speed, ...losses].join(", ");
  }
}

let asking = null;

$("send").onclick = async () => {
  if (asking) return asking.abort();
  asking = new AbortController();
  $("send").textContent = "Stop";
  $("answer").textContent = $("usage").textContent = "";
  showProblem("try-problem", null);
  try {
    await ask(asking.signal);
  } catch (error) {
    if (error.name !== "AbortError") showProblem("try-problem", error.message);
  }
  asking = null;
  $("send").textContent = "Send";
};

watch();
