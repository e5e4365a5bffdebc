#pragma once

#include <filesystem>

#include "cli/commands.h"
#include "cli/placement.h"
#include "coordinator/jobs/job.h"

// What `spillway batch` tells the user before and after a job runs.
namespace spillway {

void introduce(const Job& job);

// Lists the rows that would fail, and estimates the time of the others.
ExitStatus dry_run(Job& job, const RequestPreparer& preparer, const Placement& placement);

// Sums up every run of the job so far, and names the rows that failed.
ExitStatus conclude(const Job& job, const std::filesystem::path& output);

}  // namespace spillway
