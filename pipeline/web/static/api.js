// The API, and what the page last heard from it.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const setToken = (token) => sessionStorage.setItem("token", token);

async function call(path, options = {}, triesLeft = 5) {
  const token = sessionStorage.getItem("token");
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`api${path}`, { ...options, headers }).catch(() => {
    throw new Refusal(0, "The stream does not answer.");
  });
  if (response.status === 503 && triesLeft) {
    await new Promise((wake) => setTimeout(wake, 1000));
    return call(path, options, triesLeft - 1);
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Refusal(response.status, detail);
}

export const get = async (path, query = {}) =>
  (await call(`${path}?${new URLSearchParams(query)}`)).json();

export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await call(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

export const upload = async (path, file) =>
  (await call(path, { method: "POST", body: file })).json();

export const storedCopy = async (key) => (await call(`/images/${key}`)).blob();

export const stream = { overview: null, classes: [], seconds: "3600" };

export async function refresh() {
  const asked = [get("/overview", { seconds: stream.seconds }), get("/classes")];
  [stream.overview, stream.classes] = await Promise.all(asked);
}

export const bySize = (a, b) => b.size - a.size || a.id - b.id;

/** The classes that await review, largest first. */
export const queue = () => stream.classes.filter((info) => info.awaiting).sort(bySize);
