// Each kernel against its slow twin, at every ragged size, and at its extremes.
#include <numeric>

#include "selection.h"
#include "twins.h"

namespace {

constexpr float kUntouched = 12345;
constexpr int kLengths[] = {1, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 64, 67, 130};

template <class Input>
std::vector<Floats> product(const Kernels& kernels, const std::vector<std::vector<Input>>& rows,
                            const TestMatrix& matrix, int first, int last) {
  std::vector<Floats> results(rows.size(), Floats(last, kUntouched));
  std::vector<const void*> in;
  std::vector<float*> out;
  for (const auto& row : rows) in.push_back(row.data());
  for (Floats& result : results) out.push_back(result.data());
  kernels.matmul(in.data(), out.data(), rows.size(), matrix.panels(), first, last);
  return results;
}

std::vector<Group> quantised(const Kernels& kernels, const Floats& x) {
  std::vector<Group> groups((x.size() + kGroup - 1) / kGroup);
  kernels.quantise(x.data(), Floats(groups.size() * kGroup, 1).data(), groups.data(), x.size());
  return groups;
}

// Every height of tile, whole and ragged panels, and each row's bits as they are when it runs alone.
template <class MakeRow>
void check_products(const Kernels& kernels, Format format, int depth, MakeRow make_row) {
  for (const auto& [first, last] : {std::pair{0, 1}, {0, 16}, {16, 41}, {0, 49}, {32, 149}}) {
    const TestMatrix matrix(format, depth, last);
    std::vector<decltype(make_row())> rows;
    std::vector<Floats> alone;
    for (int count = 1; count <= 17; ++count) {
      rows.push_back(make_row());
      alone.push_back(product(kernels, decltype(rows){rows.back()}, matrix, first, last)[0]);
      for (int c = 0; c < first; ++c) CHECK(alone.back()[c] == kUntouched);
      for (int c = first; c < last; ++c)
        CHECK_NEAR(alone.back()[c], matrix.times(rows.back().data(), c), 1e-5);
      if (count <= 9 || count == 17) CHECK(product(kernels, rows, matrix, first, last) == alone);
    }
  }
}

// Inputs that the rotation turns into `wanted`.
Floats rotating_to(const Floats& wanted) {
  Floats x(kGroup);
  for (int i = 0; i < kGroup; ++i)
    for (int j = 0; j < kGroup; ++j) x[i] += slow_sign(i, j) * wanted[j] / kGroup;
  return x;
}

// Groups that press against each bound: of one value, of a pair, and of an octet.
std::vector<Floats> extreme_groups() {
  std::vector<Floats> all;
  for (const Floats& pattern : std::vector<Floats>{{1},
                                                   {1, -1},
                                                   {1, 0},
                                                   {1, 1, -1, -1},
                                                   {1, 1, 0, 0, 0, 0, 0, 0},
                                                   {1, -1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0},
                                                   {0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0},
                                                   {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}}) {
    for (float sign : {1, -1}) {
      all.emplace_back();
      for (int k = 0; k < kGroup; ++k) all.back().push_back(sign * pattern[k % pattern.size()]);
    }
  }
  for (int k = 0; k < kGroup; ++k) {  // one long octet, in each place
    all.push_back(random_floats(kGroup, 0.3f));
    for (int j = 0; j < kGroup; ++j)
      if (octet_of(j) == octet_of(k)) all.back()[j] = random_below(2) ? 1 : -1;
  }
  return all;
}

std::vector<int> squared_octets(const int8_t* values) {
  std::vector<int> squares(kGroup / 8);
  for (int k = 0; k < kGroup; ++k) squares[octet_of(k)] += values[k] * values[k];
  return squares;
}

}  // namespace

TEST(float_products_are_right_and_do_not_depend_on_the_other_rows, const Kernels& kernels) {
  for (Format format : kFloatFormats)
    for (int depth : {1, 8, 23}) check_products(kernels, format, depth, [&] { return random_floats(depth); });
}

TEST(int8_products_are_right_and_do_not_depend_on_the_other_rows, const Kernels& kernels) {
  for (int depth : {64, 192})
    check_products(kernels, Format::int8, depth,
                   [&] { return quantised(kernels, random_floats(depth, 0.1f)); });
}

TEST(int4_products_are_right_and_do_not_depend_on_the_other_rows, const Kernels& kernels) {
  for (int depth : {64, 192})
    check_products(kernels, Format::int4, depth,
                   [&] { return quantised(kernels, random_floats(depth, 0.1f)); });
}

TEST(int4_sums_do_not_overflow_at_the_extremes, const Kernels& kernels) {
  const TestMatrix matrix(Format::int4, kGroup, 32);  // every fifth column is all at the highest level
  for (const Floats& wanted : extreme_groups()) {
    const std::vector<Group> row = quantised(kernels, rotating_to(wanted));
    const Floats result = product<Group>(kernels, {row}, matrix, 0, 32)[0];
    for (int c = 0; c < 32; ++c) CHECK_NEAR(result[c], matrix.times(row.data(), c), 1e-5);
  }
}

TEST(narrowing_rounds_to_the_nearest_float16_and_saturates, const Kernels& kernels) {
  Floats x{1e9f, -INFINITY};
  std::vector<uint16_t> expected{0x7bff, 0xfbff};
  for (int bits = 0; bits < 0x7bff; ++bits) {
    const float own = slow_float16(bits), middle = (own + slow_float16(bits + 1)) / 2;
    x.insert(x.end(), {-own, middle, std::nextafter(middle, 0.0f), std::nextafter(middle, INFINITY)});
    for (int one : {bits | 0x8000, bits + bits % 2, bits, bits + 1}) expected.push_back(one);
  }
  x.push_back(NAN);
  std::vector<uint16_t> halves(x.size());
  kernels.narrow(x.data(), halves.data(), x.size());
  CHECK(std::equal(expected.begin(), expected.end(), halves.begin()) && (halves.back() & 0x7fff) > 0x7c00);
}

TEST(every_finite_16_bit_weight_is_widened_exactly, const Kernels& kernels) {
  for (const auto& [format, infinite] : {std::pair{Format::float16, 0x7c00}, {Format::bfloat16, 0x7f80}}) {
    TestMatrix matrix(format, 1, 1 << 16);
    for (int bits = 0; bits < 1 << 16; ++bits)
      matrix.set_half(bits, 0, (bits & infinite) == infinite ? 0 : bits);
    const Floats widened = product<float>(kernels, {{1}}, matrix, 0, 1 << 16)[0];
    for (int c = 0; c < 1 << 16; ++c) CHECK(widened[c] == matrix.values[c]);
  }
}

TEST(int8_sums_are_exact_where_the_weights_line_up_with_the_inputs, const Kernels& kernels) {
  int largest = 0;
  for (const Floats& wanted : extreme_groups()) {
    std::vector<Group> row = quantised(kernels, rotating_to(wanted));
    row[0].scale = 1;
    // Each octet of weights is as long as it may be, along the inputs or against them. In the last
    // columns it has one pair at the limit instead.
    const std::vector<int> squares = squared_octets(row[0].values);
    TestMatrix matrix(Format::int8, kGroup, 64);
    matrix.scales.assign(64, 1);
    for (int c = 0; c < 64; ++c) {
      std::vector<int> sums(kGroup / 8);
      for (int k = 0; k < kGroup; ++k) {
        const int along = int(row[0].values[k] * kWeightOctet / std::sqrt(squares[octet_of(k)] + 1e-9));
        const int weight = c < 56 ? std::clamp(along, -127, 127) : k % 16 / 4 == c / 2 % 4 ? 127 : 0;
        matrix.set_whole(c, k, c % 2 ? weight : -weight);
        largest = std::max(largest, sums[octet_of(k)] += weight * row[0].values[k]);
      }
    }
    for (int count : {1, 2, 6})
      for (const Floats& result : product(kernels, std::vector(count, row), matrix, 0, 64))
        for (int c = 0; c < 64; ++c) CHECK(result[c] == matrix.times(row[0], 0, c));
  }
  CHECK(largest > 32'000);
}

TEST(quantising_rotates_and_rounds_as_finely_as_the_bounds_allow, const Kernels& kernels) {
  std::vector<Floats> rows;
  for (const Floats& wanted : extreme_groups()) rows.push_back(rotating_to(wanted));
  for (int n : kLengths)
    for (float size : {1e-12f, 1.0f, 1e15f}) rows.push_back(random_floats(n, size));
  for (const Floats& x : rows) {
    const int n = x.size();
    std::vector<Group> groups((n + kGroup - 1) / kGroup);
    const Floats factors =
        &x < &rows[rows.size() / 2] ? Floats(kGroup, 1) : random_floats(groups.size() * kGroup);
    kernels.quantise(x.data(), factors.data(), groups.data(), n);
    for (int start = 0; start < n; start += kGroup) {
      const Group& group = groups[start / kGroup];
      int peak = 0;
      for (int i = 0; i < kGroup; ++i) {
        double rotated = 0;
        for (int j = start; j < std::min(n, start + kGroup); ++j)
          rotated += slow_sign(i, j - start) * double(x[j]) * factors[j];
        CHECK_NEAR(group.values[i], rotated / group.scale, 0.501);
        peak = std::max({peak, std::abs(group.values[i]), std::abs(group.values[i] + group.values[i ^ 1])});
      }
      const std::vector<int> squares = squared_octets(group.values);
      const double longest = std::sqrt(*std::max_element(squares.begin(), squares.end()));
      CHECK(peak <= 128 && longest <= kInputOctet);
      CHECK(peak >= 126 || longest >= kInputOctet - 3);
    }
  }
}

TEST(int8_keeps_zeros_and_does_not_hide_nan_or_infinity, const Kernels& kernels) {
  const TestMatrix matrix(Format::int8, 128, 16);
  for (float odd : {0.0f, NAN, INFINITY, -INFINITY}) {
    for (int place : {0, 37, 127}) {
      Floats x(128);
      x[place] = odd;
      const Floats result = product<Group>(kernels, {quantised(kernels, x)}, matrix, 0, 16)[0];
      for (float value : result) CHECK(odd == 0 ? value == 0 : !std::isfinite(value));
    }
  }
}

TEST(activations_are_accurate_from_tiny_to_huge, const Kernels& kernels) {
  Floats x{0, 1e-30f, -1e-30f, 90, -90, 1e10f, -1e10f};
  for (int i = -1200; i <= 1200; ++i) x.push_back(i / 100.0f);
  x.push_back(NAN);
  for (Function function : kFunctions) {
    Floats y(x.size());
    kernels.activate(x.data(), function, y.data(), x.size());
    for (size_t i = 0; i + 1 < x.size(); ++i) {
      const double expected = slow_function(function, x[i]);
      CHECK_NEAR(y[i], expected, 4e-7 + 1e-6 * std::abs(expected));
    }
    CHECK(std::isnan(y.back()));
  }
}

TEST(elementwise_kernels_and_dot_are_right, const Kernels& kernels) {
  for (int n : kLengths) {
    const Floats a = random_floats(n), b = random_floats(n);
    Floats sums(n), products(n), moved(n), grown = b;
    kernels.add(a.data(), b.data(), sums.data(), n);
    kernels.multiply(a.data(), b.data(), products.data(), n);
    kernels.affine(a.data(), 3, -2, moved.data(), n);
    kernels.accumulate(a.data(), 3, grown.data(), n);
    double dot = 0;
    for (int i = 0; i < n; ++i) {
      CHECK(sums[i] == a[i] + b[i] && products[i] == a[i] * b[i]);
      CHECK_NEAR(moved[i], 3.0 * a[i] - 2, 1e-6);
      CHECK_NEAR(grown[i], 3.0 * a[i] + b[i], 1e-6);
      dot += double(a[i]) * b[i];
    }
    CHECK_NEAR(kernels.dot(a.data(), b.data(), n), dot, 1e-5);
  }
}

TEST(norms_are_right_far_from_zero, const Kernels& kernels) {
  for (int n : kLengths) {
    for (bool centre : {true, false}) {
      Floats x = random_floats(n), y(n);
      const Floats weight = random_floats(n), bias = random_floats(n);
      double mean = 0, squares = 0;
      for (float& value : x) mean += (value += 20) * double(centre) / n;
      for (float value : x) squares += (value - mean) * (value - mean) / n;
      kernels.norm(x.data(), weight.data(), centre ? bias.data() : nullptr, 1e-2f, centre, y.data(), n);
      for (int i = 0; i < n; ++i)
        CHECK_NEAR(y[i], (x[i] - mean) / std::sqrt(squares + 1e-2) * weight[i] + centre * bias[i], 2e-5);
    }
  }
}

TEST(rotation_turns_each_pair_in_place, const Kernels& kernels) {
  for (int half : kLengths) {
    const Floats x = random_floats(2 * half), turns = random_floats(2 * half);
    Floats y = x;
    kernels.rotate(y.data(), turns.data(), y.data(), 2 * half);
    for (int i = 0; i < half; ++i) {
      CHECK_NEAR(y[i], double(x[i]) * turns[i] - double(x[half + i]) * turns[half + i], 1e-6);
      CHECK_NEAR(y[half + i], double(x[half + i]) * turns[i] + double(x[i]) * turns[half + i], 1e-6);
    }
  }
}

TEST(softmax_is_right_and_masked_entries_change_no_bit, const Kernels& kernels) {
  for (int n : kLengths) {
    for (float size : {1.0f, 30.0f, 1e30f}) {
      const Floats x = random_floats(n, size);
      std::vector<double> scaled;
      for (float value : x) scaled.push_back(value / 4.0);
      const std::vector<double> expected = slow_softmax(scaled);
      Floats y(n), padded(kPanel + n + 21, -INFINITY);
      kernels.softmax(x.data(), 0.25f, -INFINITY, y.data(), n);
      for (int i = 0; i < n; ++i) CHECK_NEAR(y[i], expected[i], 3e-6 * expected[i]);
      std::copy(x.begin(), x.end(), padded.begin() + kPanel);
      kernels.softmax(padded.data(), 0.25f, -INFINITY, padded.data(), padded.size());
      CHECK(same_bits(&padded[kPanel], y.data(), n) && padded.front() == 0 && padded.back() == 0);
    }
  }
}

TEST(log_softmax_is_right_and_any_nan_spoils_it_all, const Kernels& kernels) {
  for (int n : kLengths) {
    Floats x = random_floats(n, 8), y(n);
    const std::vector<double> expected = slow_softmax({x.begin(), x.end()});
    kernels.log_softmax(x.data(), y.data(), n);
    for (int i = 0; i < n; ++i) CHECK_NEAR(y[i], std::log(expected[i]), 1e-5);
    x[n / 2] = NAN;
    kernels.log_softmax(x.data(), y.data(), n);
    CHECK(std::isnan(y.front()) && std::isnan(y.back()));
  }
}

TEST(the_highest_values_are_those_of_a_stable_sort, const Kernels& kernels) {
  for (int n : {1, 17, 256, 1100}) {
    Floats x = random_floats(n, 20);
    for (float& value : x) value = value < -10 ? -INFINITY : std::round(value);
    std::vector<int> sorted(n);
    std::iota(sorted.begin(), sorted.end(), 0);
    std::stable_sort(sorted.begin(), sorted.end(), [&](int a, int b) { return x[a] > x[b]; });
    for (int count : {0, 1, 8, 300, 2000}) {
      const std::vector<int> expected(sorted.begin(), sorted.begin() + std::min(count, n));
      CHECK(highest(kernels, x.data(), n, count) == expected);
    }
  }
}
