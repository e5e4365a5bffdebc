#include <fmt/format.h>

#include <algorithm>
#include <boost/property_tree/detail/xml_parser_utils.hpp>

#include "base/size.h"
#include "planner/report/phrases.h"
#include "planner/report/report.h"

namespace spillway {
namespace {

constexpr std::string_view style = R"(<style>
.plan{--ink:#1c2430;--soft:#5d6877;--line:#dde2e9;--track:#eef1f5;--gpu:#1b9e77;--cpu:#3274d9;
--disk:#e8862e;--cache:#a98ae0;--buffers:#97a3b3;--busy:#4a5668;color:var(--ink);
font:14px/1.45 system-ui,sans-serif}
@media(prefers-color-scheme:dark){.plan{--ink:#e4e8ee;--soft:#9aa5b4;--line:#323a46;
--track:#242b35;--busy:#b4becb}}
.plan *{box-sizing:border-box}
.plan p{margin:.25em 0}
.plan small,.plan .soft{color:var(--soft)}
.plan .figures{display:grid;grid-template-columns:repeat(auto-fit,minmax(9em,1fr));gap:.75em;
margin:1em 0}
.plan .figures div{border:1px solid var(--line);border-radius:8px;padding:.6em .9em}
.plan .figures b{display:block;font-size:1.6em;font-weight:600}
.plan .legend{display:flex;flex-wrap:wrap;gap:.2em 1.2em;margin:1.2em 0 .6em;color:var(--soft)}
.plan .legend i{display:inline-block;width:.8em;height:.8em;border-radius:2px;margin-right:.4em}
.plan summary{cursor:pointer;padding:.6em 0;border-top:1px solid var(--line)}
.plan .lanes{display:grid;grid-template-columns:max-content 1fr;gap:4px 1em;align-items:center;
margin:.3em 0 1.2em}
.plan .lane,.plan .bar{position:relative;display:flex;background:var(--track);border-radius:3px;
overflow:hidden;height:20px}
.plan .lane i{position:absolute;height:100%;box-shadow:inset -1px 0 var(--track)}
.plan .axis{display:flex;color:var(--soft);font-size:.85em}
.plan .axis span{border-left:1px solid var(--soft);padding-left:.4em}
.plan .cards{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(21em,100%),1fr));
gap:.75em;margin-bottom:1em}
.plan .card{border:1px solid var(--line);border-radius:8px;padding:.7em .9em}
.plan .meter{display:grid;grid-template-columns:4.6em 1fr 10.5em;gap:.6em;align-items:center;
margin-top:.25em}
.plan .meter small{text-align:right;white-space:nowrap}
.plan .bar{height:10px}
.plan .gpu{background:var(--gpu)}.plan .cpu{background:var(--cpu)}
.plan .disk{background:var(--disk)}.plan .cache{background:var(--cache)}
.plan .buffers{background:var(--buffers)}.plan .busy{background:var(--busy)}
.plan .others{background:var(--line)}
</style>)";

std::string escaped(const std::string& text) {
  return boost::property_tree::xml_parser::encode_char_entities(text);
}

std::string figures(const Assessment& predicted) {
  std::string html = R"(<div class="figures">)";
  for (const auto& [value, label] : {
           std::pair(format_rate(predicted.tokens_per_second), "tokens a second"),
           std::pair(format_rate(predicted.requests_per_second), "requests a second"),
           std::pair(std::to_string(predicted.concurrency), "requests at once"),
           std::pair(format_seconds(predicted.first_token), "to the first token"),
           std::pair(format_seconds(predicted.next_token), "between tokens"),
       }) {
    html += fmt::format("<div><b>{}</b><small>{}</small></div>", value, label);
  }
  return html + "</div>";
}

std::string legend(const Report& report) {
  std::string html = R"(<div class="legend">)";
  for (const auto& [kind, label] :
       {std::pair("gpu", "weights on the GPU"), std::pair("cpu", "weights in memory"),
        std::pair("disk", "weights paged from disk"), std::pair("cache", "KV cache"),
        std::pair("buffers", "buffers"), std::pair("others", "other ranks of the node")}) {
    if (kind == std::string_view("gpu") && report.cluster.gpu_ranks().empty()) continue;
    html += fmt::format(R"(<span><i class="{}"></i>{}</span>)", kind, label);
  }
  return html + "</div>";
}

// The model from left to right, each block as wide as its weights, in the lane of its rank.
class Lanes {
 public:
  explicit Lanes(const Report& report)
      : report_(report), sized_(report.model, report.plan.precision()) {
    for (const SizedBlock& block : sized_.blocks) {
      Bytes bytes = 0;
      for (const WeightId id : block.weights) bytes += sized_.singles[id].bytes;
      starts_.push_back(starts_.back() + bytes);
    }
  }

  std::string draw(const Pipeline& pipeline, const std::vector<Rank>& ranks) const {
    const double encoder = percent(starts_[report_.model.encoder_blocks]);
    std::string html = R"(<div class="lanes"><span></span><div class="axis">)";
    if (encoder > 0) html += fmt::format(R"(<span style="width:{:.2f}%">encoder</span>)", encoder);
    html += "<span>decoder, in order of execution</span></div>";
    for (const Rank rank : ranks) {
      html += fmt::format(R"(<span>rank {}</span><div class="lane">)", rank);
      for (const Stage& stage : pipeline.stages) {
        if (stage.rank != rank) continue;
        for (int block = stage.first_block; block < stage.end_block; ++block)
          html += draw(rank, block);
      }
      html += "</div>";
    }
    return html + "</div>";
  }

 private:
  double percent(Bytes bytes) const { return 100.0 * bytes / starts_.back(); }

  std::string draw(Rank rank, int block) const {
    Memory held;
    for (const WeightId id : sized_.blocks[block].weights) {
      if (!sized_.is_small(id))
        held[report_.plan.ranks[rank].tiers[id]] += sized_.singles[id].bytes;
    }
    std::string html;
    Bytes start = starts_[block];
    for (const Tier tier : {Tier::gpu, Tier::cpu, Tier::disk}) {
      if (held[tier] == 0) continue;
      html += fmt::format(
          R"(<i class="{0}" style="left:{1:.3f}%;width:{2:.3f}%" title="{3}: {4}, {0}"></i>)",
          name_of(tier), percent(start), percent(held[tier]),
          escaped(report_.model.blocks[block].name), format_size(held[tier]));
      start += held[tier];
    }
    return html;
  }

  const Report& report_;
  SizedModel sized_;
  std::vector<Bytes> starts_ = {0};
};

std::string meter(std::string_view label, const std::string& segments, const std::string& value) {
  return fmt::format(R"(<div class="meter">{}<div class="bar">{}</div><small>{}</small></div>)",
                     label, segments, value);
}

std::string segment(std::string_view kind, double share) {
  return fmt::format(R"(<i class="{}" style="width:{:.2f}%"></i>)", kind, 100 * share);
}

std::string card(const Report& report, Rank rank) {
  const auto& [pipeline, use, busy] = report.assessment.ranks[rank];
  std::string html =
      fmt::format(R"(<div class="card"><b>rank {}</b> <small>{}</small><p class="soft">{}</p>)",
                  rank, escaped(device_phrase(report, rank)), blocks_phrase(report, rank));
  for (const Tier tier : tiers_of(report.cluster.ranks[rank])) {
    const Bytes budget = report.cluster.budget(rank, tier);
    const double whole = std::max<Bytes>(budget, 1);
    html += meter(name_of(tier),
                  segment(name_of(tier), use.weights[tier] / whole) +
                      segment("cache", use.cache[tier] / whole) +
                      segment("buffers", use.buffers[tier] / whole) +
                      segment("others", (shared_use(report, rank, tier) - use.on(tier)) / whole),
                  fmt::format("{} of {}", format_size(use.on(tier)), format_size(budget)));
  }
  html += R"(<p class="soft">predicted time spent on</p>)";
  for (const auto& [name, seconds] : resources) {
    const double share = busy.*seconds / report.assessment.seconds;
    if (share >= 0.005)
      html += meter(name, segment("busy", share), fmt::format("{:.0f}%", 100 * share));
  }
  return html + "</div>";
}

}  // namespace

std::string report_picture(const Report& report) {
  std::string html = fmt::format(
      R"({}<div class="plan"><p class="soft">{}. Planned for {}.</p>)"
      R"(<p class="soft">All speeds and times are {}.</p>{})"
      "<p><b>Predicted bottleneck:</b> {}.</p><p><b>Predicted best change:</b> {}.</p>{}",
      style, escaped(model_phrase(report)), workload_phrase(report), prediction_phrase(report),
      figures(report.assessment), bottleneck_phrase(report), advice_phrase(report), legend(report));
  const Lanes lanes(report);
  for (int index = 0; index < std::ssize(report.plan.pipelines); ++index) {
    const Pipeline& pipeline = report.plan.pipelines[index];
    const std::vector<Rank> ranks = ranks_in(report, index);
    html += fmt::format(
        R"(<details{}><summary><b>Pipeline {}</b> <small>{}</small></summary>{}<div class="cards">)",
        index == 0 ? " open" : "", index, pipeline_phrase(pipeline), lanes.draw(pipeline, ranks));
    for (const Rank rank : ranks) html += card(report, rank);
    html += "</div></details>";
  }
  return html + fmt::format(R"(<p class="soft">{}</p></div>)", idle_phrase(report));
}

std::string report_page(const Report& report) {
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Plan for {0}</title>
<style>body{{max-width:72rem;margin:2rem auto;padding:0 1rem;font-family:system-ui,sans-serif}}
h1{{font-size:1.5rem;margin:0;overflow-wrap:anywhere}}</style></head>
<body><h1>Plan for {0}</h1>
{1}
</body></html>
)",
                     escaped(report.model.name), report_picture(report));
}

}  // namespace spillway
