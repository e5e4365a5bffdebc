#pragma once

#include "model/model.h"
#include "transport/transport.h"

namespace spillway {

// Hosts may each have a folder of the same name, with different things in it. Every rank calls
// this.
void check_same_model(Transport& transport, const Model& model);

}  // namespace spillway
