#pragma once

#include "coordinator/requests/request.h"

// The request fields that constrain an answer, in the spellings of OpenAI, vLLM, TGI and llama.cpp.
namespace spillway {

struct FieldValue;

void read_choice(const FieldValue& field, Request& request);
void read_regex(const FieldValue& field, Request& request);
void read_json_schema(const FieldValue& field, Request& request);
void read_grammar(const FieldValue& field, Request& request);

void read_response_format(const FieldValue& field, Request& request);
void read_structured_outputs(const FieldValue& field, Request& request);
void read_tgi_grammar(const FieldValue& field, Request& request);

}  // namespace spillway
