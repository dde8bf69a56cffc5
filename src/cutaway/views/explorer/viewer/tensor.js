// Reads a tensor from its float16 buffer. tensors.py describes the layout.

const HALVES = Float32Array.from({ length: 65536 }, (_, bits) => {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return fraction ? Number.NaN : sign * Infinity;
  return sign * (exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24);
});

function decoded(buffer) {
  if (!buffer.bits) {
    const letters = atob(buffer.halves);
    buffer.bits = new Uint16Array(letters.length / 2);
    for (let at = 0; at < buffer.bits.length; at++) {
      buffer.bits[at] = letters.charCodeAt(2 * at) | (letters.charCodeAt(2 * at + 1) << 8);
    }
  }
  return buffer.bits;
}

/** Whether a mask lets a query see a key. */
export function sees({ span, window }, query, key) {
  if (key > query && span !== "two-sided") return false;
  if (span === "chunks") return Math.floor(query / window) === Math.floor(key / window);
  return Math.abs(query - key) < (window ?? Infinity);
}

/** Returns the length of one token's vector. */
export function vectorLength(tensor, plane, row) {
  let squares = 0;
  for (let column = 0; column < tensor.columns; column++) squares += tensor.at(plane, row, column) ** 2;
  return Math.sqrt(squares);
}

/** Returns a tensor whose `at` takes a plane (a head or an expert), a row (a token) and a column. */
export function openTensor(layout, buffer) {
  const { rows, planes, columns, rowStride, offset = 0, shared, triangle, mask } = layout;
  const bits = decoded(buffer);
  const scale = 2 ** buffer.exponent;
  const at = (plane, row, column) => {
    if (mask && !sees(mask, row, column)) return -Infinity;
    if (!triangle)
      return scale * HALVES[bits[offset + row * rowStride + (shared ? 0 : plane * columns) + column]];
    return column > row ? 0 : scale * HALVES[bits[(row + 1) * ((planes * row) / 2 + plane) + column]];
  };
  return { rows, planes, columns, at };
}

/** Returns statistics of the finite values. Only the fraction `clipped` of them exceed `limit` in size. */
export function statistics(rows, columns, at, clipped = 0) {
  const sizes = new Float32Array(rows * columns);
  let [count, sum, squares, min, max] = [0, 0, 0, Infinity, -Infinity];
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      const value = at(row, column);
      if (!Number.isFinite(value)) continue;
      sizes[count++] = Math.abs(value);
      sum += value;
      squares += value * value;
      min = Math.min(min, value);
      max = Math.max(max, value);
    }
  }
  const sorted = sizes.subarray(0, count).sort();
  const limit = sorted[count - 1 - Math.floor(clipped * count)] || sorted.at(-1) || 1;
  const mean = sum / count;
  const beyond = count - 1 - sorted.findLastIndex((size) => size <= limit);
  return { count, min, max, mean, std: Math.sqrt(Math.max(0, squares / count - mean * mean)), limit, beyond };
}
