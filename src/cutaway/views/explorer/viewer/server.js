// Asks the server, and puts each way in which that can fail into words.

const TIME_LIMIT = 60; // seconds

export class KeyError extends Error {}

const WRONG_KEY = "The key is wrong. Check it, and enter it again.";

async function fetched(path, body, key, signal) {
  // The server takes only such keys, and fetch would fail on some others as if it were down.
  if (/[^!-~]/.test(key)) throw new KeyError(WRONG_KEY);
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    signal,
  });
  if (response.status === 401) throw new KeyError(key ? WRONG_KEY : "This server needs its API key.");
  if (response.ok) return response.json();
  // A proxy in between may refuse in its own words.
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The server answered with status ${response.status}.`);
}

/** Returns the server's reply to a GET, or to a POST of `body`. `signal` cancels the request. */
export async function ask(path, body, key, signal) {
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), 1000 * TIME_LIMIT);
  try {
    return await fetched(path, body, key, AbortSignal.any([signal, late.signal]));
  } catch (error) {
    if (late.signal.aborted) throw new Error(`The server has not answered in ${TIME_LIMIT} seconds.`);
    if (error instanceof TypeError)
      throw new Error("The request did not reach the server. Check that it is running.");
    throw error;
  } finally {
    clearTimeout(timer);
  }
}
