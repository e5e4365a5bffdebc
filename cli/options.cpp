#include "cli/options.h"

#include <CLI/CLI.hpp>

#include "backends/device_check.h"
#include "base/error.h"
#include "base/suggest.h"
#include "cli/request_flags.h"
#include "tokenizer/unicode.h"
#include "transport/transport.h"

namespace spillway {
namespace {

constexpr int unbounded = std::numeric_limits<int>::max();

std::string version() {
  return fmt::format("spillway {}\nlibtorch {}\n{}\nCUDA {}\nCPU kernels: {}", SPILLWAY_VERSION,
                     libtorch_version(), mpi_version(),
                     cuda_version().empty() ? "not built" : cuda_version(), cpu_kernels_name());
}

// Declares the options of one command, under a heading of its help.
class Section {
 public:
  Section(CLI::App& command, std::string heading)
      : command_(command), heading_(std::move(heading)) {}

  CLI::Option* value(const std::string& name, const std::string& placeholder, auto& into,
                     const std::string& help) {
    return command_.add_option(name, into, help)->type_name(placeholder)->group(heading_);
  }

  CLI::Option* number(const std::string& name, int& into, int minimum, int maximum,
                      const std::string& help) {
    return value(name, "N", into, help)->check(CLI::Range(minimum, maximum).description(""));
  }

  CLI::Option* toggle(const std::string& name, bool& into, const std::string& help) {
    return command_.add_flag(name, into, help)->group(heading_);
  }

  CLI::Option* dtype(std::string& into, const std::string& help) {
    return value("--dtype", "TYPE", into, "auto, float32, bfloat16 or float16; auto " + help)
        ->check(CLI::IsMember({"auto", "float32", "bfloat16", "float16"}).description(""));
  }

 private:
  CLI::App& command_;
  std::string heading_;
};

void add_model(CLI::App& command, std::string& model) {
  command.add_option("MODEL", model, "A checkpoint's folder, or its name on the Hugging Face Hub")
      ->type_name("")
      ->required();
}

void add_resources(Section& section, PlacementOptions& options) {
  section.value("--max-memory", "BUDGETS", options.max_memory,
                "gpu=20GiB,cpu=8GiB,disk=100GB: per GPU, and per node for cpu and disk;\n"
                "a tier left out is detected");
  section.dtype(options.dtype, "is the fastest that is safe");
  section.value("--offload-dir", "DIR", options.offload_dir,
                "Holds weights that cannot be paged straight from the checkpoint");
  section.number("--threads", options.threads, 1, 4096,
                 "Threads per rank; by default, its share of the allowed cores");
}

void add_placement(CLI::App& command, PlacementOptions& options) {
  Section section(command, "Placement");
  add_resources(section, options);
  section.value("--device-map", "MAP", options.device_map,
                "auto, balanced, balanced_low_0, sequential, or a JSON file of modules");
  section
      .value("--no-split", "CLASS,", options.no_split,
             "Module classes to keep on one rank and tier")
      ->delimiter(',')
      ->allow_extra_args(false);
  section
      .value("--quantize", "TYPE", options.quantize,
             "int8 or int4: fewer bytes to hold and page, and slightly different answers")
      ->check(CLI::IsMember({"none", "int8", "int4"}).description(""));
  section
      .value("--speculate", "WHEN", options.speculate,
             "auto or off: speculative decoding, which never changes an answer")
      ->check(CLI::IsMember({"auto", "off"}).description(""));
  section.value("--draft", "MODEL", options.draft,
                "Draft model for speculative decoding; it must have the same token ids");
  section.value("--plan", "FILE", options.plan, "Use a plan saved from `spillway plan --json`");
}

void add_chat_mode(CLI::App& command, Request& defaults) {
  const std::string heading = "Text (a user's message for an instruct model, and otherwise raw)";
  CLI::Option* chat = command.add_flag_callback(
      "--chat", [&] { defaults.chat = true; }, "Send text through the model's chat template");
  CLI::Option* system = command.add_option_function<std::string>(
      "--system",
      [&](const std::string& text) {
        tokenizing::require_utf8(text, "--system");
        defaults.system = text;
        defaults.chat = true;
      },
      "The system message of a chat that has none; implies --chat");
  command.add_flag_callback(
             "--raw", [&] { defaults.chat = false; }, "Continue text as it is")
      ->excludes(chat->group(heading))
      ->excludes(system->type_name("TEXT")->group(heading))
      ->group(heading);
}

void add_options(CLI::App& command, RunOptions& options) {
  command
      .add_option_function<std::string>(
          "TEXT", [&](const std::string& text) { options.text = text; },
          "The prompt; without it, standard input is read")
      ->type_name("");
  add_chat_mode(command, options.defaults);
}

void add_options(CLI::App& command, BatchOptions& options) {
  Section job(command, "Job");
  job.value("--input", "FILE", options.input, "One prompt (.txt) or request (.jsonl) per line")
      ->required();
  job.value("--output", "FILE", options.output, "One answer per line, in the input's order")
      ->required();
  job.toggle("--overwrite", options.overwrite, "Start again, replacing an existing output");
  job.toggle("--retry-failed", options.retry_failed, "Run the rows that failed once more");
  job.toggle("--dry-run", options.dry_run, "Check the input and the plan, and estimate the time");
  job.value("--output-key", "NAME", options.output_key, "The answer's field in .jsonl output");
  job.value("--trace", "FILE", options.trace, "Write a timeline of all ranks, for Perfetto");
  add_chat_mode(command, options.defaults);
}

void add_options(CLI::App& command, ServeOptions& options) {
  Section server(command, "Server");
  server.value("--host", "ADDRESS", options.host, "Address to listen on")->capture_default_str();
  server.number("--port", options.port, 0, 65535, "0 takes any free port")->capture_default_str();
  server.value("--state-dir", "DIR", options.state_dir, "Keeps uploaded files and batch jobs");
  server.number("--max-concurrency", options.max_concurrency, 1, unbounded,
                "Max requests accepted at once");
  server.number("--max-context", options.max_context, 1, unbounded,
                "Max context length: prompt plus answer, in tokens");
  server.toggle("--no-auth", options.no_auth, "Serve other hosts without SPILLWAY_API_KEY");
  server.toggle("--sagemaker", options.sagemaker,
                "Keep to SageMaker's limits; without a key, serve only /ping and /invocations");
}

void add_options(CLI::App& command, PlanOptions& options) {
  Section report(command, "Report");
  report.value("--cluster", "FILE", options.cluster, "Plan for the machines that this JSON lists");
  report.toggle("--json", options.json, "Print the plan as JSON, for --plan or for scripts");
  report.value("--html", "FILE", options.html, "Draw the plan as a web page");
  Section workload(command, "Workload to plan for");
  workload.number("--requests", options.requests, 1, unbounded,
                  "Concurrent requests; 1 plans for latency");
  workload.number("--prompt-tokens", options.prompt_tokens, 1, unbounded, "Typical prompt length");
  workload.number("--answer-tokens", options.answer_tokens, 1, unbounded, "Typical answer length");
}

void add_options(CLI::App& command, DoctorOptions& options) {
  Section section(command, "Placement");
  add_resources(section, options.placement);
}

void add_options(CLI::App& command, ConvertOptions& options) {
  add_model(command, options.model);
  Section output(command, "Output");
  output.value("--output", "DIR", options.output, "The new checkpoint's folder")->required();
  output.value("--max-shard-size", "SIZE", options.max_shard_size, "Max size of each file")
      ->capture_default_str();
  output.dtype(options.dtype, "keeps the stored types");
}

class CommandLine {
 public:
  CommandLine() {
    app_.get_formatter()->column_width(30);
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    app_.set_version_flag("--version", version, "Print the versions of Spillway and its libraries");
    app_.require_subcommand(0, 1);
    add<RunOptions>("run", "Answer one prompt",
                    "spillway run facebook/m2m100_418M --from fr --to en \"La vie est belle.\"\n"
                    "  spillway run Qwen/Qwen1.5-0.5B-Chat < question.txt");
    add<BatchOptions>("batch", "Answer every line of a file; run it again to resume",
                      "mpirun -np 4 spillway batch facebook/m2m100-12B-last-ckpt \\\n"
                      "    --from fr --to en --input fr.txt --output en.txt");
    add<ServeOptions>("serve", "Answer over HTTP, with OpenAI's API",
                      "spillway serve Qwen/Qwen1.5-0.5B-Chat --port 8080");
    add<PlanOptions>("plan", "Show where the weights would go, and how fast that would run",
                     "spillway plan facebook/m2m100-12B-last-ckpt --max-memory cpu=7GiB");
    add<DoctorOptions>("doctor", "Check and time each rank, disk and link",
                       "mpirun -np 4 spillway doctor");
    add<ConvertOptions>("convert", "Rewrite a checkpoint as sharded safetensors",
                        "spillway convert facebook/opt-350m --output opt --dtype bfloat16");
    app_.footer(
        "Examples:\n"
        "  spillway run google-t5/t5-small \"translate English to French: Good morning.\"\n"
        "  mpirun -np 2 spillway batch MODEL --input in.txt --output out.txt\n"
        "  spillway batch --help\n\n"
        "Exit status: 0 done; 1 failed while running; 2 refused before any work;\n"
        "3 finished, but some rows failed; 75 drained by SIGUSR1, run it again to resume.");
  }

  Command parse(int count, const char* const* words) {
    try {
      app_.parse(count, words);
    } catch (const CLI::CallForHelp&) {
      return PrintText{app_.help()};
    } catch (const CLI::CallForVersion& text) {
      return PrintText{std::string(text.what()) + "\n"};
    } catch (const CLI::ParseError& error) {
      const std::string cause = explain(error);
      refuse("{}{} `{} --help`", cause, cause.ends_with('?') ? " See" : "; see", invocation());
    }
    if (!parsed_) refuse("name a command\n\n{}", app_.help());
    return *parsed_;
  }

 private:
  template <typename Options>
  void add(const std::string& name, const std::string& purpose, const std::string& examples) {
    constexpr bool makes_requests = std::is_base_of_v<ModelOptions, Options>;
    CLI::App& command = *app_.add_subcommand(name, purpose);
    command.group("Commands")->footer("Examples:\n  " + examples);
    const auto options = std::make_shared<Options>();
    if constexpr (makes_requests) add_model(command, options->model);
    add_options(command, *options);
    if constexpr (makes_requests) {
      add_placement(command, options->placement);
      add_request_flags(command, options->defaults, std::is_same_v<Options, RunOptions>);
    }
    command.callback([this, options] {
      if constexpr (makes_requests) set_request_defaults(request_words_, *options);
      parsed_ = *options;
    });
  }

  void add_request_flags(CLI::App& command, Request& defaults, bool with_prompt) {
    const std::string heading = "Requests (over the checkpoint's generation config)";
    for (const RequestField& field : request_field_table()) {
      if (field.flag == FlagKind::none || (field.flag == FlagKind::prompt && !with_prompt))
        continue;
      CLI::Option* option =
          field.flag == FlagKind::toggle
              ? command.add_flag(flag_names(field))
              : command.add_option(flag_names(field))->type_name(std::string(field.placeholder));
      option->description(std::string(field.help))
          ->group(heading)
          ->each([this, name = field.name](const std::string& word) {
            request_words_[name].push_back(word);
          });
      if (field.flag == FlagKind::texts) option->take_all();
    }
    Section section(command, heading);
    section.toggle("--truncate", defaults.truncate, "Cut a prompt that does not fit");
    command
        .add_flag_callback(
            "--no-sentence-split", [&] { defaults.split_sentences = false; },
            "Translate each input whole, not sentence by sentence")
        ->group(heading);
  }

  const CLI::App& chosen() const {
    return app_.get_subcommands().empty() ? app_ : *app_.get_subcommands().front();
  }

  std::string invocation() const {
    return &chosen() == &app_ ? "spillway" : "spillway " + chosen().get_name();
  }

  // An unrecognised argument is the likeliest cause of any error, so it is named first.
  std::string explain(const CLI::ParseError& error) const {
    const std::vector<std::string> extras = app_.remaining(true);
    const auto extra = std::ranges::find_if(extras, [](const auto& word) { return word != "--"; });
    if (extra == extras.end()) return error.what();
    std::vector<std::string> known;
    if (extra->starts_with('-')) {
      if (!app_.remaining().empty()) return fmt::format("{} must follow a command", *extra);
      for (const CLI::Option* option : chosen().get_options()) {
        for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
      }
      const std::string name = extra->substr(0, extra->find('='));
      return fmt::format("there is no option {}{}", name, did_you_mean(name, known));
    }
    if (&chosen() != &app_) return fmt::format("unexpected '{}'; quote text with spaces", *extra);
    for (const CLI::App* command : app_.get_subcommands({})) known.push_back(command->get_name());
    return fmt::format("there is no command '{}'{}", *extra, did_you_mean(*extra, known));
  }

  CLI::App app_{"Runs Hugging Face models that fit no single device.", "spillway"};
  RequestWords request_words_;
  std::optional<Command> parsed_;
};

}  // namespace

Command parse_command_line(int count, const char* const* words) {
  return CommandLine().parse(count, words);
}

}  // namespace spillway
