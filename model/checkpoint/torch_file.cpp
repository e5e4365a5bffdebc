#include "model/checkpoint/torch_file.h"

#include <algorithm>
#include <map>

#include "model/checkpoint/pickle.h"
#include "model/checkpoint/zip.h"

namespace spillway {
namespace {

using Kind = PickleValue::Kind;
using Storages = std::map<std::string_view, std::string_view>;  // key to bytes

constexpr std::size_t max_name_length = 1024;
constexpr std::size_t max_entries = 100'000;

struct ElementType {
  Bytes size = 0;
  std::optional<DType> type;
};

// A storage is named by a persistent id: ("storage", class, key, device, elements[, view]).
ElementType element_type(const PickleValue& id) {
  static const std::map<std::string_view, ElementType> classes{
      {"FloatStorage", {4, DType::float32}},
      {"BFloat16Storage", {2, DType::bfloat16}},
      {"HalfStorage", {2, DType::float16}},
      {"DoubleStorage", {8}},
      {"LongStorage", {8}},
      {"IntStorage", {4}},
      {"ShortStorage", {2}},
      {"CharStorage", {1}},
      {"ByteStorage", {1}},
      {"BoolStorage", {1}},
      {"UntypedStorage", {1}},
      {"ComplexFloatStorage", {8}},
      {"ComplexDoubleStorage", {16}},
  };
  const auto found = classes.find(id.at(1).text);
  return found == classes.end() ? ElementType{} : found->second;
}

std::string_view name_in(const PickleValue& value) {
  if (value.text.size() > max_name_length) {
    refuse("it holds a name of more than {} bytes", max_name_length);
  }
  return value.text;
}

// The arguments that rebuild a plain tensor, (storage, offset, shape, strides, ...), or null.
const PickleValue* tensor_arguments(const PickleValue& value) {
  if (value.kind != Kind::call) return nullptr;
  const PickleValue* function = &value.at(0);
  const PickleValue* arguments = &value.at(1);
  if (function->text.starts_with("_rebuild_parameter")) {  // (tensor, ...)
    const PickleValue& tensor = arguments->at(0);
    if (tensor.kind != Kind::call) return nullptr;
    function = &tensor.at(0);
    arguments = &tensor.at(1);
  }
  if (function->text.starts_with("_rebuild_from_type")) {  // (function, class, arguments, state)
    function = &arguments->at(0);
    arguments = &arguments->at(2);
  }
  const bool rebuilds =
      function->module == "torch._utils" &&
      (function->text == "_rebuild_tensor_v2" || function->text == "_rebuild_tensor");
  // A seventh argument marks numbers that are yet to be negated or conjugated.
  return rebuilds && arguments->items.size() <= 6 ? arguments : nullptr;
}

std::vector<std::int64_t> sizes_in(const PickleValue& tuple) {
  if (tuple.items.size() > max_dimensions) {
    refuse("it holds a tensor of more than {} dimensions", max_dimensions);
  }
  std::vector<std::int64_t> sizes;
  sizes.reserve(tuple.items.size());
  for (const PickleValue* size : tuple.items) {
    sizes.push_back(checked_extent(size->integer(), 0, 0));
  }
  return sizes;
}

// The elements from a view's first to its last.
std::int64_t span_of(const Entry& view) {
  if (view.shape.size() != view.strides.size()) refuse("{} has a damaged shape", view.name);
  if (std::ranges::count(view.shape, 0) > 0) return 0;
  std::int64_t span = 1;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    span = checked_extent(span, view.shape[axis] - 1, view.strides[axis]);
  }
  return span;
}

Entry read_entry(std::string_view file, const Storages& storages, std::string_view name,
                 const PickleValue& value) {
  Entry entry{.name = std::string(name), .kind = "a Python object"};
  const PickleValue* arguments = tensor_arguments(value);
  if (!arguments) return entry;
  const PickleValue& id = arguments->at(0).at(0);
  const ElementType element = element_type(id);
  entry.kind = fmt::format("a tensor in a {:.40}", name_in(id.at(1)));
  entry.type = element.type;
  if (!entry.type) return entry;

  entry.shape = sizes_in(arguments->at(2));
  entry.strides = sizes_in(arguments->at(3));
  std::int64_t first = arguments->at(1).integer();
  if (id.items.size() > 5 && id.at(5).kind == Kind::sequence) {  // (key, offset, elements)
    first = checked_extent(first, id.at(5).at(1).integer(), 1);
  }
  const auto storage = storages.find(name_in(id.at(2)));
  if (storage == storages.end()) refuse("the numbers of {} are missing", name);
  const Bytes start = checked_extent(0, first, element.size);
  if (checked_extent(start, span_of(entry), element.size) > std::ssize(storage->second)) {
    refuse("{} reaches past the end of its storage", name);
  }
  entry.offset = storage->second.data() - file.data() + start;
  return entry;
}

std::vector<Entry> read_state_dict(std::string_view file, const Storages& storages,
                                   const PickleValue& root) {
  const bool ordered = root.kind == Kind::call && root.at(0).text == "OrderedDict";
  if (!ordered && root.kind != Kind::dict) refuse("it does not hold a state dict");
  std::vector<Entry> entries;
  const auto add = [&](const PickleValue& key, const PickleValue& value) {
    if (entries.size() == max_entries) refuse("it holds more than {} entries", max_entries);
    entries.push_back(read_entry(file, storages, name_in(key), value));
  };
  if (ordered && !root.at(1).items.empty()) {  // Python 2 passes the items to the constructor
    for (const PickleValue* pair : root.at(1).at(0).items) add(pair->at(0), pair->at(1));
  }
  for (std::size_t i = 0; i + 1 < root.pairs.size(); i += 2) {
    add(*root.pairs[i], *root.pairs[i + 1]);
  }
  return entries;
}

// One folder holds data.pkl, and each storage as data/KEY.
std::vector<Entry> parse_zipped(std::string_view file) {
  Storages storages;
  std::optional<ByteReader> pickled;
  for (const auto& [path, bytes] : parse_zip(file)) {
    const std::string_view name = path.substr(path.find('/') + 1);
    if (name == "data.pkl") pickled.emplace(bytes);
    if (name.starts_with("data/")) storages[name.substr(5)] = bytes;
    if (name == "byteorder" && bytes != "little") refuse("its numbers are big-endian");
  }
  if (!pickled) refuse("it is not a PyTorch file: the zip holds no data.pkl");
  return read_state_dict(file, storages, Pickle(*pickled).root());
}

// Five pickles (a magic number, a version, facts about the machine, the state dict and the keys of
// its storages), then each storage as a count and its elements.
std::vector<Entry> parse_unzipped(std::string_view file) {
  ByteReader reader(file);
  constexpr std::int64_t format_version = 1001;
  const Pickle magic(reader);
  if (reader.rest().empty() || Pickle(reader).root().number != format_version) {
    refuse("it is a pickle, but not one that torch.save wrote");
  }
  const Pickle machine(reader);
  const Pickle state(reader);
  const Pickle keys(reader);

  std::map<std::string_view, Bytes> element_sizes;
  for (const PickleValue& value : state.values()) {
    if (value.kind == Kind::persistent && value.at(0).at(0).text == "storage") {
      element_sizes[name_in(value.at(0).at(2))] = element_type(value.at(0)).size;
    }
  }
  Storages storages;
  for (const PickleValue* key : keys.root().items) {
    const Bytes size = element_sizes[name_in(*key)];
    if (size == 0) refuse("it holds a storage of an unknown type");
    storages[key->text] = reader.take(checked_extent(0, reader.read<std::int64_t>(), size));
  }
  return read_state_dict(file, storages, state.root());
}

}  // namespace

std::vector<Entry> parse_torch_file(std::string_view file) {
  return file.starts_with("PK\3\4") ? parse_zipped(file) : parse_unzipped(file);
}

}  // namespace spillway
