// The API, and what the page last heard from it.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const tokens = () => JSON.parse(sessionStorage.getItem("tokens")) ?? [];

export const hasToken = () => tokens().length > 0;

/** In a link, "%26" may be the token's own text or an escaped "&", so both are tried. */
export function setToken(text) {
  const raw = text.replace(/^.*?#token=|[^!-~]/g, "");
  const character = (_, code) => String.fromCharCode(parseInt(code, 16));
  const readings = [/%(22|3C|3E|60)/g, /%(2[1-9a-f]|[3-6][\da-f]|7[\da-e])/gi].map((escapes) =>
    raw.replace(escapes, character),
  );
  sessionStorage.setItem("tokens", JSON.stringify([...new Set([raw, ...readings])]));
}

async function call(path, options = {}, triesLeft = 5, [token, ...others] = tokens()) {
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`api${path}`, { ...options, headers }).catch(() => {
    throw new Refusal(0, "The stream does not answer.");
  });
  if (response.status === 401 && others.length) {
    const answer = await call(path, options, triesLeft, others);
    if (tokens().length > 1) sessionStorage.setItem("tokens", JSON.stringify(others));
    return answer;
  }
  if (response.status === 503 && triesLeft) {
    await new Promise((wake) => setTimeout(wake, 1000));
    return call(path, options, triesLeft - 1);
  }
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Refusal(response.status, detail);
}

/** An array repeats its parameter, and an empty value leaves it out. */
export function withQuery(path, query) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => ((value ?? "") === "" ? [] : [[name, value]])),
  );
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

export const get = async (path, query = {}) => (await call(withQuery(path, query))).json();

export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await call(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

export const upload = async (path, body) => (await call(path, { method: "POST", body })).json();

export const download = async (path) => (await call(path)).blob();

export async function listClasses(query) {
  const response = await call(withQuery("/classes", query));
  return { total: Number(response.headers.get("X-Total-Count")), classes: await response.json() };
}

/** Return those of these classes that are live, by id. */
export async function classesById(ids) {
  const id = [...new Set(ids)].filter((each) => each !== null);
  const classes = id.length ? await get("/classes", { id }) : [];
  return new Map(classes.map((info) => [info.id, info]));
}

export const stream = { overview: null, seconds: "3600", camera: "" };

export async function refresh() {
  stream.overview = await get("/overview", { seconds: stream.seconds });
}

/** The ids of the classes that await review, largest first. */
export const queue = () => stream.overview?.queue ?? [];
