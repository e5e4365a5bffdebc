#include "base/log.h"
#include "base/size.h"
#include "cli/commands.h"
#include "model/convert.h"
#include "model/hub.h"
#include "transport/collective.h"

namespace spillway {

ExitStatus execute(const ConvertOptions& options, Transport& transport) {
  Conversion conversion{options.output, parse_size(options.max_shard_size)};
  if (options.dtype != "auto") conversion.type = parse_dtype(options.dtype);
  on_rank_0(transport, [&] {
    Model model = load_model(locate_model(options.model));
    model.name = options.model;
    convert_model(model, conversion);
    note("wrote {}", options.output.string());
  });
  return ExitStatus::done;
}

}  // namespace spillway
