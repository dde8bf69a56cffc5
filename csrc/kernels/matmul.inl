// Matrix products, in tiles of R rows by P panels whose sums stay in registers.

constexpr int kPanelVectors = kPanel / kLanes;
constexpr int kStreamAhead = 256;  // bytes by which a prefetch leads a tile that reads its panels once

struct Tile {
  const void* const* in;
  float* const* out;
  const Panels& weights;
  int first, last;  // columns
  // A tile of one panel prefetches its share of the next, `pace` bytes further on at each step.
  uintptr_t ahead;
  size_t pace;
};

template <int R, int V>
INLINE void store_tile(const Tile& tile, const Floats (&sums)[R][V]) {
  UNROLL for (int r = 0; r < R; ++r) {
    float* out = tile.out[r] + tile.first;
    UNROLL for (int v = 0; v < V; ++v) {
      const int count = tile.last - tile.first - v * kLanes;
      if (count > 0) store(out + v * kLanes, sums[r][v], count);
    }
  }
}

template <int P>
INLINE void prefetch_step(const Tile& tile, uintptr_t& ahead, const void* weights, size_t stride_bytes) {
  if constexpr (P == 1) {
    prefetch(reinterpret_cast<const void*>(ahead));
    ahead += tile.pace;
  } else {
    const uintptr_t next = reinterpret_cast<uintptr_t>(weights) + kStreamAhead;
    UNROLL for (int p = 0; p < P; ++p) prefetch(reinterpret_cast<const void*>(next + p * stride_bytes));
  }
}

template <Format F, class Stored>
struct FloatTiles {
  static constexpr int kRows = 6;
  static constexpr size_t kElement = sizeof(Stored), kInputsInStep = 1;

  static INLINE Floats widen(const Stored* p) {
    if constexpr (F == Format::float32) return load(p);
    if constexpr (F == Format::float16) return load_float16(p);
    if constexpr (F == Format::bfloat16) return load_bfloat16(p);
  }

  template <int R, int P>
  static void run(const Tile& tile) {
    constexpr int V = P * kPanelVectors;
    const size_t stride = tile.weights.stride, step = tile.weights.step;
    const Stored* w = static_cast<const Stored*>(tile.weights.data) + tile.first / kPanel * stride;
    const float* in[R];
    Floats sums[R][V];
    UNROLL for (int r = 0; r < R; ++r) {
      in[r] = static_cast<const float*>(tile.in[r]);
      UNROLL for (int v = 0; v < V; ++v) sums[r][v] = splat(0);
    }
    uintptr_t ahead = tile.ahead;
    const size_t depth = tile.weights.depth;
    for (size_t k = 0; k < depth; ++k, w += step) {
      prefetch_step<P>(tile, ahead, w, stride * kElement);
      Floats columns[V];
      UNROLL for (int v = 0; v < V; ++v) columns[v] =
          widen(w + v / kPanelVectors * stride + v % kPanelVectors * kLanes);
      UNROLL for (int r = 0; r < R; ++r) {
        const Floats x = splat(in[r][k]);
        UNROLL for (int v = 0; v < V; ++v) sums[r][v] = mul_add(x, columns[v], sums[r][v]);
      }
    }
    store_tile(tile, sums);
  }
};

struct Int8Tiles {
  static constexpr int kRows = 4;
  static constexpr size_t kElement = 1, kInputsInStep = 4;

  template <int R, int P>
  static void run(const Tile& tile) {
    constexpr int V = P * kPanelVectors;
    const size_t stride = tile.weights.stride;
    const uint8_t* w = static_cast<const uint8_t*>(tile.weights.data) + tile.first / kPanel * stride;
    Floats sums[R][V];
    UNROLL for (int r = 0; r < R; ++r) UNROLL for (int v = 0; v < V; ++v) sums[r][v] = splat(0);
    uintptr_t ahead = tile.ahead;
    for (int g = 0; g < tile.weights.depth / kGroup; ++g) {
      const Group* in[R];
      Ints dots[R][V];
      UNROLL for (int r = 0; r < R; ++r) {
        in[r] = static_cast<const Group*>(tile.in[r]) + g;
        UNROLL for (int v = 0; v < V; ++v) dots[r][v] = splat_int(in[r]->offset);
      }
      UNROLL for (int k = 0; k < kGroup; k += 4, w += 4 * kPanel) {
        prefetch_step<P>(tile, ahead, w, stride);
        Bytes columns[V];
        UNROLL for (int v = 0; v < V; ++v) columns[v] =
            load_bytes(w + v / kPanelVectors * stride + v % kPanelVectors * 4 * kLanes);
        UNROLL for (int r = 0; r < R; ++r) {
          const Bytes x = splat_quad(in[r]->values + k);
          UNROLL for (int v = 0; v < V; ++v) dots[r][v] = dot_quads(dots[r][v], columns[v], x);
        }
      }
      UNROLL for (int r = 0; r < R; ++r) {
        UNROLL for (int v = 0; v < V; ++v) sums[r][v] =
            mul_add(to_floats(dots[r][v]), splat(in[r]->scale), sums[r][v]);
      }
    }
    UNROLL for (int v = 0; v < V; ++v) {
      const Floats scales = load(tile.weights.scales + tile.first + v * kLanes);
      UNROLL for (int r = 0; r < R; ++r) sums[r][v] = sums[r][v] * scales;
    }
    store_tile(tile, sums);
  }
};

template <class Tiles, int R = Tiles::kRows>
INLINE void run_panel(const Tile& tile, int rows) {
  if (rows == R) return Tiles::template run<R, 1>(tile);
  if constexpr (R > 1) run_panel<Tiles, R - 1>(tile, rows);
}

// A few rows leave registers for several panels, which keeps enough loads in flight.
template <class Tiles, int R, int P>
INLINE void run_wide(Tile& tile) {
  for (; tile.last - tile.first > (P - 1) * kPanel; tile.first += P * kPanel) Tiles::template run<R, P>(tile);
}

template <class Tiles>
void run_tiles(const void* const* in, float* const* out, int rows, const Panels& weights, int first,
               int last) {
  Tile tile{in, out, weights, first, last, 0, 0};
  if (rows == 1) run_wide<Tiles, 1, 4>(tile);
  if (rows == 2) run_wide<Tiles, 2, 2>(tile);
  // Tiles of nearly equal height: 8 rows run as 4 + 4, not 6 + 2.
  const int tiles = (rows + Tiles::kRows - 1) / Tiles::kRows, height = rows / tiles, taller = rows % tiles;
  const size_t panel_bytes = weights.stride * Tiles::kElement, steps = weights.depth / Tiles::kInputsInStep;
  const size_t share = panel_bytes / tiles;
  tile.pace = (share + steps - 1) / steps;
  for (; tile.first < last; tile.first += kPanel) {
    tile.in = in;
    tile.out = out;
    tile.ahead = reinterpret_cast<uintptr_t>(weights.data) + (tile.first / kPanel + 1) * panel_bytes;
    for (int t = 0; t < tiles; ++t, tile.ahead += share) {
      const int count = height + (t < taller);
      run_panel<Tiles>(tile, count);
      tile.in += count;
      tile.out += count;
    }
  }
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
  }
}
