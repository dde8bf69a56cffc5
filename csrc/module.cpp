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
using Packed = std::tuple<int, int, int, Cache, bool>;  // tokens, past, capacity, cache, kept
using Source = std::tuple<int, int, Cache>;             // tokens, capacity, cache

constexpr size_t kMaxSide = 1 << 30;  // of a buffer: the ops count its rows and columns in ints

const float* data(const Constants& array) { return array ? array->data() : nullptr; }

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
    int first_row = 0;
    for (const auto& [tokens, past, capacity, cache, kept] : sequences) {
      if (past < 0 || tokens > capacity - past) throw nb::value_error("a sequence does not fit in its cache");
      step.sequences.push_back({first_row, tokens, past, capacity, cache.data(), kept});
      first_row += tokens;
    }
    if (sources.size() > sequences.size()) throw nb::value_error("there are more sources than sequences");
    auto sequence = step.sequences.begin();
    for (const auto& [tokens, capacity, cache] : sources) {
      if (tokens < 1 || tokens > capacity) throw nb::value_error("a source does not fit in its cache");
      sequence->source_cache = cache.data();
      sequence->source_tokens = tokens;
      sequence++->source_capacity = capacity;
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
      [](Row<const float> x, Row<float> out) {
        if (x.size() != out.size() || x.size() > kMaxSide)
          throw nb::value_error("the rows must be of one size");
        available_kernels()[0]->log_softmax(x.data(), out.data(), int(x.size()));
      },
      "x"_a.noconvert(), "out"_a.noconvert());
  m.def(
      "highest",
      [](Row<const float> x, int count) {
        if (x.size() > kMaxSide) throw nb::value_error("the row is too long");
        return highest(*available_kernels()[0], x.data(), int(x.size()), count);
      },
      "x"_a.noconvert(), "count"_a);

  nb::enum_<Format>(m, "Format")
      .value("float32", Format::float32)
      .value("float16", Format::float16)
      .value("bfloat16", Format::bfloat16)
      .value("int8", Format::int8);
  nb::enum_<Function>(m, "Function")
      .value("none", Function::none)
      .value("gelu", Function::gelu)
      .value("gelu_tanh", Function::gelu_tanh)
      .value("relu", Function::relu)
      .value("silu", Function::silu)
      .value("tanh", Function::tanh);

  record<View, int, int, int>(m, "View");
  record<Heads, int, int, int, size_t, bool>(m, "Heads");
  nb::class_<Weights>(m, "Weights")
      .def(
          "__init__",
          [](Weights* self, Bytes panels, Format format, int depth, int outputs, int experts, Constants bias,
             Constants scales, Constants factors, Constants mean, Indices outliers,
             Constants outlier_weights) {
            const Panels packed{panels.data(), format, depth, size_t(depth) * kPanel, kPanel, data(scales)};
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
  record<Rotate, View, View, View>(m, "Rotate");
  record<Gather, View, View, int>(m, "Gather");
  record<Remember, View, View, Heads>(m, "Remember");
  record<Alibi, std::vector<float>>(m, "Alibi");
  record<OffsetBias, std::vector<float>, int>(m, "OffsetBias");
  record<Mask, int>(m, "Mask");
  record<Softmax>(m, "Softmax");
  record<Attend, View, View, Heads, int, std::optional<float>, std::vector<Stage>, bool>(m, "Attend");
  record<Route, View, View, int, bool>(m, "Route");
  record<Dispatch, View, View, View, int>(m, "Dispatch");
  record<Combine, View, View, View, int>(m, "Combine");

  nb::class_<Program> program(m, "Program");
  program.def(nb::init<>())
      .def("run", &Program::run, "instruction_set"_a, "threads"_a, "buffers"_a.noconvert(),
           "sequences"_a.noconvert(), "selections"_a.noconvert(), "timed"_a,
           "sources"_a.noconvert() = std::vector<Source>());
  def_add(program, static_cast<Op*>(nullptr));
}
