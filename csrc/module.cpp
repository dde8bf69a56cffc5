// The Python binding. A Program borrows its weights: the caller keeps them alive.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <thread>

#include "cache.h"
#include "ops.h"
#include "selection.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace cutaway;

namespace {

using Constants = std::optional<nb::ndarray<const float, nb::c_contig, nb::device::cpu>>;
using Bytes = nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>;
using Indices = nb::ndarray<const int32_t, nb::c_contig, nb::device::cpu>;
using Buffer = nb::ndarray<float, nb::ndim<2>, nb::device::cpu>;
using Cache = nb::ndarray<float, nb::c_contig, nb::device::cpu>;
template <class Number>
using Row = nb::ndarray<Number, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Selection = Row<const int64_t>;
using Block = std::tuple<Cache, int, int>;                      // a Part's data, room and base
using Packed = std::tuple<int, int, std::vector<Block>, bool>;  // tokens, past, parts, kept
using Source = std::tuple<int, Block>;                          // tokens, cache

constexpr size_t kMaxSide = 1 << 30;  // of a buffer: the ops count its rows and columns in ints

const float* data(const Constants& array) { return array ? array->data() : nullptr; }

// Returns a part of a cache, after checking that it holds the positions in [first, last).
Part part_holding(const Block& block, int first, int last) {
  const auto& [cache, room, base] = block;
  if (room && (base < 0 || first < base || last < first || last - base > room))
    throw nb::value_error("a sequence does not fit in its cache");
  return {cache.data(), room, base};
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (auto set = available_kernels(); *set; ++set) names.push_back((*set)->name);
  return names;
}

const Kernels* kernels_named(const std::string& name) {
  for (auto set = available_kernels(); *set; ++set)
    if (name == (*set)->name) return *set;
  throw nb::value_error("this CPU does not have that instruction set");
}

// Releases the GIL for a scope. An exiting interpreter ends a daemon thread by unwinding its stack when the
// thread asks for the GIL. With nanobind's own guard that aborts the process, so this guard parks the thread
// instead.
struct WithoutGil {
  PyThreadState* state = PyEval_SaveThread();
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state);
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }
};

struct Program {
  std::vector<Op> ops;

  // Runs the ops without the GIL. If `timed`, returns the seconds that each took.
  std::vector<double> run(const std::string& instruction_set, int threads, const std::vector<Buffer>& buffers,
                          const std::vector<Packed>& sequences, const std::vector<Selection>& selections,
                          bool timed, const std::vector<Source>& sources) const {
    static thread_local Step step;  // for its scratch space
    step.kernels = kernels_named(instruction_set);
    step.threads = std::clamp(threads, 1, Pool::kMaxThreads);
    step.buffers.clear();
    for (const Buffer& array : buffers) {
      if (std::max(array.shape(0), array.shape(1)) > kMaxSide) throw std::bad_alloc();
      step.buffers.push_back(
          {array.data(), int(array.shape(0)), int(array.shape(1)), size_t(array.stride(0))});
    }
    step.sequences.clear();
    step.parts.clear();
    for (const auto& [tokens, past, parts, kept] : sequences)
      for (const Block& block : parts) step.parts.push_back(part_holding(block, past, past + tokens));
    int first_row = 0;
    const Part* next_part = step.parts.data();
    for (const auto& [tokens, past, parts, kept] : sequences) {
      step.sequences.push_back({first_row, tokens, past, next_part, kept});
      first_row += tokens;
      next_part += parts.size();
    }
    if (sources.size() > sequences.size()) throw nb::value_error("there are more sources than sequences");
    auto sequence = step.sequences.begin();
    for (const auto& [tokens, block] : sources) {
      if (tokens < 1) throw nb::value_error("a source is empty");
      sequence->source = part_holding(block, 0, tokens);
      sequence++->source_tokens = tokens;
    }
    step.selections.clear();
    for (const Selection& rows : selections) step.selections.push_back(rows.data());

    WithoutGil released;
    std::lock_guard turn(Pool::instance().turn);
    using Clock = std::chrono::steady_clock;
    std::vector<double> seconds;
    for (const Op& op : ops) {
      const auto start = timed ? Clock::now() : Clock::time_point{};
      std::visit([](const auto& kind) { kind.run(step); }, op);
      if (timed) seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
    return seconds;
  }
};

// Binds a struct whose constructor takes its fields in order.
template <class Record, class... Fields>
void record(nb::module_& m, const char* name) {
  nb::class_<Record>(m, name).def("__init__",
                                  [](Record* self, Fields... fields) { new (self) Record{fields...}; });
}

template <class... Kinds>
void def_add(nb::class_<Program>& program, std::variant<Kinds...>*) {
  (program.def("add", [](Program& self, const Kinds& op) { self.ops.push_back(op); }), ...);
}

}  // namespace

NB_MODULE(_core, m) {
  nb::set_leak_warnings(false);  // a daemon thread may hold a model when the interpreter exits
  m.attr("PANEL") = kPanel;
  m.attr("GROUP") = kGroup;
  m.attr("WEIGHT_OCTET") = kWeightOctet;
  m.attr("MAX_THREADS") = Pool::kMaxThreads;
  m.def("instruction_sets", instruction_sets);
  m.def("forget_threads", Pool::forget);

  // These two use the fastest instruction set.
  m.def(
      "log_softmax",
      [](const std::vector<Row<const float>>& rows,
         nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu> out, int threads) {
        const size_t width = out.shape(1);
        const auto fits = [&](const auto& row) { return row.size() == width; };
        if (rows.size() != out.shape(0) || width > kMaxSide || !std::all_of(rows.begin(), rows.end(), fits))
          throw nb::value_error("the rows must be of one size");
        WithoutGil released;
        std::lock_guard turn(Pool::instance().turn);
        Pool::instance().run(int(rows.size()), std::clamp(threads, 1, Pool::kMaxThreads), [&](int row, int) {
          available_kernels()[0]->log_softmax(rows[row].data(), out.data() + row * width, int(width));
        });
      },
      "rows"_a.noconvert(), "out"_a.noconvert(), "threads"_a);
  m.def(
      "highest",
      [](Row<const float> x, int count) {
        if (x.size() > kMaxSide) throw nb::value_error("the row is too long");
        return highest(*available_kernels()[0], x.data(), int(x.size()), count);
      },
      "x"_a.noconvert(), "count"_a);

  m.def(
      "copy_tokens",
      [](nb::ndarray<const int32_t, nb::shape<-1, 2>, nb::c_contig, nb::device::cpu> strips,
         const Block& from, const Block& to, int first, int last, int threads) {
        const Part source = part_holding(from, first, last), target = part_holding(to, first, last);
        WithoutGil released;
        std::lock_guard turn(Pool::instance().turn);
        copy_tokens(reinterpret_cast<const Strip*>(strips.data()), int(strips.shape(0)), source, target,
                    first, last, std::clamp(threads, 1, Pool::kMaxThreads));
      },
      "strips"_a.noconvert(), "source"_a.noconvert(), "target"_a.noconvert(), "first"_a, "last"_a,
      "threads"_a);

  nb::enum_<Format>(m, "Format")
      .value("float32", Format::float32)
      .value("float16", Format::float16)
      .value("bfloat16", Format::bfloat16)
      .value("int8", Format::int8)
      .value("int4", Format::int4);
  nb::enum_<Function>(m, "Function")
      .value("none", Function::none)
      .value("gelu", Function::gelu)
      .value("gelu_tanh", Function::gelu_tanh)
      .value("quick_gelu", Function::quick_gelu)
      .value("relu", Function::relu)
      .value("squared_relu", Function::squared_relu)
      .value("sigmoid", Function::sigmoid)
      .value("silu", Function::silu)
      .value("tanh", Function::tanh);

  record<View, int, int, int>(m, "View");
  record<Place, int, size_t>(m, "Place");
  record<Heads, int, int, int, int, Place, bool, bool>(m, "Heads");
  nb::class_<Weights>(m, "Weights")
      .def(
          "__init__",
          [](Weights* self, Bytes panels, Format format, int depth, int outputs, int experts, Constants bias,
             Constants scales, Constants factors, Constants mean, Indices outliers,
             Constants outlier_weights) {
            const size_t stride =
                format == Format::int4 ? depth / kGroup * size_t(kInt4Block) : size_t(depth) * kPanel;
            const Panels packed{panels.data(), format, depth, stride, kPanel, data(scales)};
            new (self) Weights{packed,
                               outputs,
                               experts,
                               data(bias),
                               data(factors),
                               data(mean),
                               outliers.data(),
                               data(outlier_weights),
                               int(outliers.size())};
          },
          "panels"_a.noconvert(), "format"_a, "depth"_a, "outputs"_a, "experts"_a,
          "bias"_a.noconvert().none(), "scales"_a.noconvert().none(), "factors"_a.noconvert().none(),
          "mean"_a.noconvert().none(), "outliers"_a.noconvert(), "outlier_weights"_a.noconvert().none());

  nb::class_<Norm>(m, "Norm").def(
      "__init__",
      [](Norm* self, View in, View out, Constants weight, Constants bias, int size, float epsilon,
         bool centre) { new (self) Norm{in, out, data(weight), data(bias), size, epsilon, centre}; },
      "x"_a, "out"_a, "weight"_a.noconvert(), "bias"_a.noconvert().none(), "size"_a, "epsilon"_a, "centre"_a);
  nb::class_<Linear>(m, "Linear")
      .def("__init__", [](Linear* self, View in, View out,
                          Weights weights) { new (self) Linear{in, out, weights, {}, Function::none, {}}; })
      .def_rw("norm", &Linear::norm)
      .def_rw("function", &Linear::function)
      .def_rw("other", &Linear::other)
      .def_rw("multiply", &Linear::multiply)
      .def_rw("factor", &Linear::factor);
  record<Activate, View, View, Function>(m, "Activate");
  record<Scale, View, View, float>(m, "Scale");
  record<Join, View, View, View, bool>(m, "Join");
  record<Clamp, View, View, float, float, float>(m, "Clamp");
  record<ScaleRows, View, View, View>(m, "ScaleRows");
  record<Rotate, View, View, View, int, int, bool>(m, "Rotate");
  record<Append, View, View, View, int>(m, "Append");
  record<Average, View, View>(m, "Average");
  record<Recall, View, View, Place>(m, "Recall");
  record<Gather, View, View, int>(m, "Gather");
  record<Remember, View, View, Heads, bool>(m, "Remember");
  record<Alibi, std::vector<float>>(m, "Alibi");
  record<OffsetBias, std::vector<float>, int>(m, "OffsetBias");
  record<SoftCap, float>(m, "SoftCap");
  record<Mask, int, bool, bool>(m, "Mask");
  record<Softmax, std::vector<float>>(m, "Softmax");
  record<Attend, View, View, Heads, int, std::optional<float>, std::vector<Stage>, bool>(m, "Attend");
  record<Route, View, View, int, bool, bool, float, int, int, int, std::vector<float>>(m, "Route");
  record<Dispatch, View, View, View, int, bool>(m, "Dispatch");
  record<Combine, View, View, View, int, bool>(m, "Combine");
  nb::class_<Convolve>(m, "Convolve")
      .def(
          "__init__",
          [](Convolve* self, View in, View out, Constants weight, int size, Place place) {
            new (self) Convolve{in, out, data(weight), size, place};
          },
          "x"_a, "out"_a, "weight"_a.noconvert(), "size"_a, "place"_a);
  record<Decay, View, View, std::vector<float>, std::vector<float>>(m, "Decay");
  record<DeltaRule, View, View, View, View, View, View, int, float, Place>(m, "DeltaRule");

  nb::class_<Program> program(m, "Program");
  program.def(nb::init<>())
      .def("run", &Program::run, "instruction_set"_a, "threads"_a, "buffers"_a.noconvert(),
           "sequences"_a.noconvert(), "selections"_a.noconvert(), "timed"_a,
           "sources"_a.noconvert() = std::vector<Source>());
  def_add(program, static_cast<Op*>(nullptr));
}
