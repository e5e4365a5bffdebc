#pragma once

#include "cli/options.h"
#include "runtime/exit_status.h"
#include "transport/transport.h"

// Every rank calls the same command. What it throws, `main` prints once and turns into a status.
namespace spillway {

ExitStatus execute(const RunOptions& options, Transport& transport);
ExitStatus execute(const BatchOptions& options, Transport& transport);
ExitStatus execute(const ServeOptions& options, Transport& transport);
ExitStatus execute(const PlanOptions& options, Transport& transport);
ExitStatus execute(const DoctorOptions& options, Transport& transport);
ExitStatus execute(const ConvertOptions& options, Transport& transport);

}  // namespace spillway
