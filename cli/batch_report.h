#pragma once

#include <string>

#include "cli/commands.h"
#include "jobs/job.h"
#include "runtime/placement.h"

// What `spillway batch` tells the user before and after a job runs.
namespace spillway {

void introduce(const Job& job, const BatchOptions& options);

// Lists the rows that would fail, and estimates the time of the others.
ExitStatus dry_run(Job& job, const RequestPreparer& preparer, const Placement& placement);

// For a job that stops after it has begun.
std::string how_to_resume(const BatchOptions& options);

// Sums up every run of the job so far, and names the rows that failed.
ExitStatus conclude(const Job& job, const BatchOptions& options);

}  // namespace spillway
