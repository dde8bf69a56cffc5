// Matrix products, in tiles of R rows by P panels whose sums stay in registers.

constexpr int kPanelVectors = kPanel / kLanes;

struct Tile {
  const void* const* in;
  float* const* out;
  const Panels& weights;
  int first, last;  // columns
  // For NextPanels: where to start, and the bytes from one prefetch to the next.
  uintptr_t ahead;
  size_t pace;
};

template <int R, int V>
INLINE void store_tile(const Tile& tile, const Floats (&sums)[R][V]) {
  const int count = tile.last - tile.first;
  float spare[R][V * kLanes];  // for a tile that overhangs the last column
  const bool whole = count >= V * kLanes;
  UNROLL for (int r = 0; r < R; ++r) {
    float* out = whole ? tile.out[r] + tile.first : spare[r];
    UNROLL for (int v = 0; v < V; ++v) store(out + v * kLanes, sums[r][v]);
  }
  if (whole) return;
  for (int r = 0; r < R; ++r) copy_few(spare[r], count, tile.out[r] + tile.first);
}

// The two ways to prefetch. A tile calls step() for each step down its panels, and before every fourth
// it calls reach() with the number of that step.

// When several tiles read the same panels, each of them prefetches a part of the next panels.
template <class Tiles, int P>
struct NextPanels {
  explicit NextPanels(const Tile& tile) : ahead(tile.ahead), pace(tile.pace) {}

  void reach(size_t) {}
  void step() { UNROLL for (int p = 0; p < P; ++p, ahead += pace) prefetch(ahead); }

  uintptr_t ahead;
  const size_t pace;
};

// When only one tile reads the panels, it prefetches a little way ahead in each panel, and then on into the
// next tile's.
template <class Tiles, int P>
struct Streams {
  static constexpr size_t kLead = Tiles::kLead;

  explicit Streams(const Tile& tile)
      : stride(tile.weights.stride * Tiles::kElement),
        pace(Tiles::step_bytes(tile.weights)),
        steps(tile.weights.depth / Tiles::kInputsInStep),
        ahead(reinterpret_cast<uintptr_t>(tile.weights.data) + tile.first / kPanel * stride + kLead * pace) {}

  void reach(size_t step) {
    if (step + kLead == steps) ahead += P * stride - steps * pace;
  }
  void step() {
    UNROLL for (int p = 0; p < P; ++p) prefetch(ahead + p * stride);
    ahead += pace;
  }

  const size_t stride, pace, steps;
  uintptr_t ahead;
};

template <Format F, class Stored>
struct FloatTiles {
  static constexpr TileShape kShape = kFloatTile;
  static constexpr int kElement = sizeof(Stored), kInputsInStep = 1;
  static constexpr int kLead = 256 / (kPanel * kElement);  // the steps in 256 bytes
  static size_t step_bytes(const Panels& weights) { return weights.step * kElement; }

  static INLINE Floats widen(const Stored* p) {
    if constexpr (F == Format::float32) return load(p);
    if constexpr (F == Format::float16) return load_float16(p);
    if constexpr (F == Format::bfloat16) return load_bfloat16(p);
  }

  template <int R, int P, class Prefetcher>
  OUTLINE FLATTEN static void run(const Tile& tile) {
    constexpr int V = P * kPanelVectors;
    const size_t stride = tile.weights.stride, step = tile.weights.step;
    const Stored* w = static_cast<const Stored*>(tile.weights.data) + tile.first / kPanel * stride;
    const float* in[R];
    Floats sums[R][V];
    UNROLL for (int r = 0; r < R; ++r) {
      in[r] = static_cast<const float*>(tile.in[r]);
      UNROLL for (int v = 0; v < V; ++v) sums[r][v] = splat(0);
    }
    Prefetcher prefetcher(tile);
    const size_t depth = tile.weights.depth;
    const auto add_input = [&](size_t k) {
      prefetcher.step();
      Floats columns[V];
      UNROLL for (int v = 0; v < V; ++v) {
        columns[v] = widen(w + v / kPanelVectors * stride + v % kPanelVectors * kLanes);
      }
      UNROLL for (int r = 0; r < R; ++r) {
        const Floats x = splat(in[r][k]);
        UNROLL for (int v = 0; v < V; ++v) add_product(sums[r][v], x, columns[v]);
      }
      w += step;
    };
    size_t k = 0;
    for (; k + 4 <= depth; k += 4) {
      prefetcher.reach(k);
      UNROLL for (int i = 0; i < 4; ++i) add_input(k + i);
    }
    NO_UNROLL for (; k < depth; ++k) add_input(k);
    store_tile(tile, sums);
  }
};

#define EACH_SUM UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v)

// The int8 product. Within a group the sums are exact integers. The vector layer may split a group into
// shorter runs.
struct Int8Tiles {
  static constexpr TileShape kShape = kInt8Tile;
  static constexpr int kElement = 1, kInputsInStep = 4, kLead = 4;
  static size_t step_bytes(const Panels&) { return 4 * kPanel; }

  template <int R, int P, class Prefetcher>
  OUTLINE FLATTEN static void run(const Tile& tile) {
    constexpr int V = P * kPanelVectors;
    const size_t stride = tile.weights.stride;
    const uint8_t* w = static_cast<const uint8_t*>(tile.weights.data) + tile.first / kPanel * stride;
    Floats sums[R][V];
    EACH_SUM sums[r][v] = splat(0);
    Prefetcher prefetcher(tile);
    for (int g = 0; g < tile.weights.depth / kGroup; ++g, w += kGroup * kPanel) {
      const Group* in[R];
      UNROLL for (int r = 0; r < R; ++r) in[r] = static_cast<const Group*>(tile.in[r]) + g;
      Ints dots[R][V];
      EACH_SUM dots[r][v] = splat_int(0);
      UNROLL for (int run = 0; run < kRuns; ++run) {
        Ints parts[R][V];
        EACH_SUM parts[r][v] = start_run(*in[r], run);
        UNROLL for (int k = run * kGroup / kRuns; k < (run + 1) * kGroup / kRuns; k += 4) {
          if (k % 16 == 0) prefetcher.reach((g * kGroup + k) / 4);
          prefetcher.step();
          Bytes columns[V];
          UNROLL for (int v = 0; v < V; ++v) {
            columns[v] =
                load_bytes(w + k * kPanel + v / kPanelVectors * stride + v % kPanelVectors * 4 * kLanes);
          }
          UNROLL for (int r = 0; r < R; ++r) {
            const Bytes x = splat_quad(in[r]->values + k);
            UNROLL for (int v = 0; v < V; ++v) parts[r][v] = dot_quads(parts[r][v], columns[v], x);
          }
        }
        EACH_SUM dots[r][v] = end_run(dots[r][v], parts[r][v]);
      }
      EACH_SUM sums[r][v] = mul_add(to_floats(dots[r][v]), splat(in[r]->scale), sums[r][v]);
    }
    UNROLL for (int v = 0; v < V; ++v) {
      const Floats scales = load(tile.weights.scales + tile.first + v * kLanes);
      UNROLL for (int r = 0; r < R; ++r) sums[r][v] = sums[r][v] * scales;
    }
    store_tile(tile, sums);
  }
};

// The int4 product. A whole group's sum fits in 16 bits, so it is one run in every vector layer.
struct Int4Tiles {
  static constexpr TileShape kShape = kInt8Tile;
  static constexpr int kElement = 1, kInputsInStep = 8, kLead = 4;
  static size_t step_bytes(const Panels&) { return kInt4Block / (kGroup / 8); }

  template <int R, int P, class Prefetcher>
  OUTLINE FLATTEN static void run(const Tile& tile) {
    constexpr int V = P * kPanelVectors;
    const size_t stride = tile.weights.stride;
    const uint8_t* w = static_cast<const uint8_t*>(tile.weights.data) + tile.first / kPanel * stride;
    Floats sums[R][V];
    EACH_SUM sums[r][v] = splat(0);
    Prefetcher prefetcher(tile);
    for (int g = 0; g < tile.weights.depth / kGroup; ++g, w += kInt4Block) {
      const Group* in[R];
      UNROLL for (int r = 0; r < R; ++r) in[r] = static_cast<const Group*>(tile.in[r]) + g;
      Ints dots[R][V];
      EACH_SUM dots[r][v] = splat_int(0);
      UNROLL for (int k = 0; k < kGroup / 2; k += 4) {
        if (k % 16 == 0) prefetcher.reach((g * kGroup + 2 * k) / 8);
        prefetcher.step();
        UNROLL for (int half = 0; half < 2; ++half) {
          Bytes columns[V];
          UNROLL for (int v = 0; v < V; ++v) {
            const uint8_t* at = w + k * kPanel + v / kPanelVectors * stride + v % kPanelVectors * 4 * kLanes;
            columns[v] = load_nibbles(at, half);
          }
          UNROLL for (int r = 0; r < R; ++r) {
            const Bytes x = splat_quad(in[r]->values + half * kGroup / 2 + k);
            UNROLL for (int v = 0; v < V; ++v) dots[r][v] = dot_quads(dots[r][v], columns[v], x);
          }
        }
      }
      UNROLL for (int v = 0; v < V; ++v) {
        const uint8_t* scales = w + v / kPanelVectors * stride + kPanel * kGroup / 2;
        const Floats scale =
            load_bfloat16(reinterpret_cast<const uint16_t*>(scales) + v % kPanelVectors * kLanes);
        UNROLL for (int r = 0; r < R; ++r) {
          const Floats dot = to_floats(end_run(splat_int(0), dots[r][v])) - splat(7.5f * in[r]->total);
          sums[r][v] = mul_add(dot * scale, splat(in[r]->scale), sums[r][v]);
        }
      }
    }
    store_tile(tile, sums);
  }
};

template <class Tiles, int P, int R = Tiles::kShape.rows>
INLINE void run_tile(const Tile& tile, int rows) {
  if (rows == R) return Tiles::template run<R, P, NextPanels<Tiles, P>>(tile);
  if constexpr (R > 1) run_tile<Tiles, P, R - 1>(tile, rows);
}

// Calls body() on P panels at a time, for as long as there are that many.
template <int P, class Body>
INLINE void each_span(Tile& tile, Body body) {
  for (; tile.last - tile.first > (P - 1) * kPanel; tile.first += P * kPanel) body();
}

template <class Tiles, int P>
INLINE void run_columns(Tile& tile, int rows) {
  // Tiles of nearly equal height: 8 rows run as 4 + 4, not 6 + 2.
  const int tiles = (rows + Tiles::kShape.rows - 1) / Tiles::kShape.rows;
  const int height = rows / tiles, taller = rows % tiles;
  const size_t panel_bytes = tile.weights.stride * Tiles::kElement, share = P * panel_bytes / tiles;
  const size_t prefetches = P * tile.weights.depth / Tiles::kInputsInStep;
  each_span<P>(tile, [&] {
    Tile part = tile;
    part.ahead = reinterpret_cast<uintptr_t>(tile.weights.data) + (tile.first / kPanel + P) * panel_bytes;
    part.pace = (share + prefetches - 1) / prefetches;
    for (int t = 0; t < tiles; ++t, part.ahead += share) {
      const int count = height + (t < taller);
      run_tile<Tiles, P>(part, count);
      part.in += count;
      part.out += count;
    }
  });
}

template <class Tiles>
void run_tiles(const void* const* in, float* const* out, int rows, const Panels& weights, int first,
               int last) {
  Tile tile{in, out, weights, first, last, 0, 0};
  // A few rows leave registers for more panels, which keeps enough loads in flight.
  if (rows == 1) each_span<4>(tile, [&] { Tiles::template run<1, 4, Streams<Tiles, 4>>(tile); });
  if (rows == 2) each_span<2>(tile, [&] { Tiles::template run<2, 2, Streams<Tiles, 2>>(tile); });
  if constexpr (Tiles::kShape.panels > 1) run_columns<Tiles, Tiles::kShape.panels>(tile, rows);
  run_columns<Tiles, 1>(tile, rows);
}

void matmul(const void* const* in, float* const* out, int rows, const Panels& weights, int first, int last) {
  switch (weights.format) {
    case Format::float32:
      return run_tiles<FloatTiles<Format::float32, float>>(in, out, rows, weights, first, last);
    case Format::float16:
      return run_tiles<FloatTiles<Format::float16, uint16_t>>(in, out, rows, weights, first, last);
    case Format::bfloat16:
      return run_tiles<FloatTiles<Format::bfloat16, uint16_t>>(in, out, rows, weights, first, last);
    case Format::int8:
      return run_tiles<Int8Tiles>(in, out, rows, weights, first, last);
    case Format::int4:
      return run_tiles<Int4Tiles>(in, out, rows, weights, first, last);
  }
}
