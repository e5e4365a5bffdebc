#include "model/checkpoint/pickle.h"

#include <charconv>
#include <map>

namespace spillway {
namespace {

using Kind = PickleValue::Kind;
using Items = std::vector<const PickleValue*>;
using std::int32_t;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

// Named as in Python's pickletools.
// clang-format off
enum class Op : uint8_t {
  mark = '(', empty_tuple = ')', stop = '.', pop = '0', pop_mark = '1', dup = '2',
  binbytes = 'B', short_binbytes = 'C', binfloat = 'G', int_line = 'I', binint = 'J',
  binint1 = 'K', long_line = 'L', binint2 = 'M', none = 'N', binpersid = 'Q', reduce = 'R',
  binstring = 'T', short_binstring = 'U', binunicode = 'X', empty_list = ']', append = 'a',
  build = 'b', global = 'c', appends = 'e', binget = 'h', long_binget = 'j', binput = 'q',
  long_binput = 'r', setitem = 's', tuple = 't', setitems = 'u', empty_dict = '}',
  proto = 0x80, newobj = 0x81, tuple1 = 0x85, tuple2 = 0x86, tuple3 = 0x87, newtrue = 0x88,
  newfalse = 0x89, long1 = 0x8a, long4 = 0x8b, short_binunicode = 0x8c, binunicode8 = 0x8d,
  binbytes8 = 0x8e, empty_set = 0x8f, additems = 0x90, frozenset = 0x91, newobj_ex = 0x92,
  stack_global = 0x93, memoize = 0x94, frame = 0x95, bytearray8 = 0x96,
};
// clang-format on

[[noreturn]] void malformed() { refuse("its pickle is damaged"); }

class Machine {
 public:
  Machine(ByteReader& input, std::deque<PickleValue>& values) : input_(input), values_(values) {}

  const PickleValue* run() {
    for (int count = 0; count < Pickle::max_instructions; ++count) {
      const auto op = input_.read<Op>();
      if (op == Op::stop) return top();
      if (!push_scalar(op) && !build_value(op) && !manage_stack(op)) {
        refuse("it is not a PyTorch file: byte {} is not a pickle instruction",
               input_.position() - 1);
      }
    }
    refuse("its pickle has more than {} instructions", Pickle::max_instructions);
  }

 private:
  // Each of these three carries out the instructions of one sort, and says whether `op` is one.
  // clang-format off
  bool push_scalar(Op op) {
    switch (op) {
      case Op::none: return push({});
      case Op::binfloat: input_.take(8); return push({});
      case Op::newfalse: return push_integer(0);
      case Op::newtrue: return push_integer(1);
      case Op::binint: return push_integer(input_.read<int32_t>());
      case Op::binint1: return push_integer(input_.read<uint8_t>());
      case Op::binint2: return push_integer(input_.read<uint16_t>());
      case Op::long1: return push_long(counted<uint8_t>());
      case Op::long4: return push_long(counted<uint32_t>());
      case Op::int_line:
      case Op::long_line: return push_decimal(line());
      case Op::short_binbytes:
      case Op::short_binstring:
      case Op::short_binunicode: return push_string(counted<uint8_t>());
      case Op::binbytes:
      case Op::binstring:
      case Op::binunicode: return push_string(counted<uint32_t>());
      case Op::binbytes8:
      case Op::binunicode8:
      case Op::bytearray8: return push_string(counted<uint64_t>());
      default: return false;
    }
  }

  bool build_value(Op op) {
    switch (op) {
      case Op::empty_dict: return push({Kind::dict});
      case Op::empty_list:
      case Op::empty_set:
      case Op::empty_tuple: return push({Kind::sequence});
      case Op::tuple1: return gather(Kind::sequence, pop(1));
      case Op::tuple2: return gather(Kind::sequence, pop(2));
      case Op::tuple3: return gather(Kind::sequence, pop(3));
      case Op::frozenset:
      case Op::tuple: return gather(Kind::sequence, pop_to_mark());
      case Op::append: return extend(&PickleValue::items, pop(1));
      case Op::additems:
      case Op::appends: return extend(&PickleValue::items, pop_to_mark());
      case Op::setitem: return extend(&PickleValue::pairs, pop(2));
      case Op::setitems: return extend(&PickleValue::pairs, pop_to_mark());
      case Op::newobj:
      case Op::reduce: return gather(Kind::call, pop(2));
      case Op::newobj_ex: return gather(Kind::call, pop(3));
      case Op::binpersid: return gather(Kind::persistent, pop(1));
      case Op::global: {
        const std::string_view module = line();
        return push({.kind = Kind::global, .text = line(), .module = module});
      }
      case Op::stack_global: {
        const Items names = pop(2);
        return push({.kind = Kind::global, .text = names[1]->text, .module = names[0]->text});
      }
      default: return false;
    }
  }

  bool manage_stack(Op op) {
    switch (op) {
      case Op::proto: input_.take(1); break;
      case Op::frame: input_.take(8); break;
      case Op::mark: marks_.push_back(stack_.size()); break;
      case Op::build:  // an object's state, of which a state dict needs none
      case Op::pop: pop(1); break;
      case Op::pop_mark: pop_to_mark(); break;
      case Op::dup: stack_.push_back(top()); break;
      case Op::memoize: remember(memo_.size()); break;
      case Op::binput: remember(input_.read<uint8_t>()); break;
      case Op::long_binput: remember(input_.read<uint32_t>()); break;
      case Op::binget: recall(input_.read<uint8_t>()); break;
      case Op::long_binget: recall(input_.read<uint32_t>()); break;
      default: return false;
    }
    return true;
  }
  // clang-format on

  template <typename Length>
  std::string_view counted() {
    return input_.take(input_.read<Length>());
  }

  std::string_view line() {
    constexpr std::size_t longest = 1024;
    const std::size_t length = input_.rest().substr(0, longest).find('\n');
    if (length == std::string_view::npos) malformed();
    return input_.take(length + 1).substr(0, length);
  }

  bool push(PickleValue value) {
    stack_.push_back(&values_.emplace_back(std::move(value)));
    return true;
  }
  bool push_integer(std::int64_t number) { return push({Kind::integer, number}); }
  bool push_string(std::string_view text) { return push({.kind = Kind::string, .text = text}); }
  bool gather(Kind kind, Items items) { return push({.kind = kind, .items = std::move(items)}); }

  // Little-endian two's complement, of any length.
  bool push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(std::int64_t)) return push({});
    std::int64_t number = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&number), bytes.size());
    return push_integer(number);
  }

  bool push_decimal(std::string_view digits) {
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    return error == std::errc() ? push_integer(number) : push({});
  }

  bool extend(Items PickleValue::* list, const Items& more) {
    Items& items = top()->*list;
    items.insert(items.end(), more.begin(), more.end());
    return true;
  }

  std::size_t height() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  PickleValue* top() const {
    if (height() == 0) malformed();
    return stack_.back();
  }

  Items pop(std::size_t count) {
    if (count > height()) malformed();
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_to_mark() {
    if (marks_.empty()) malformed();
    Items items = pop(height());
    marks_.pop_back();
    return items;
  }

  void remember(std::size_t key) { memo_[key] = top(); }

  void recall(std::size_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) malformed();
    stack_.push_back(found->second);
  }

  ByteReader& input_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::size_t, PickleValue*> memo_;
};

}  // namespace

const PickleValue& PickleValue::at(std::size_t index) const {
  if (index >= items.size()) malformed();
  return *items[index];
}

std::int64_t PickleValue::integer() const {
  if (kind != Kind::integer) malformed();
  return number;
}

Pickle::Pickle(ByteReader& input) : root_(Machine(input, values_).run()) {}

}  // namespace spillway
