// Calls to the server. Tokens stay in sessionStorage, and so go when the tab closes.

export const keepToken = (level, token) => sessionStorage.setItem(`warmrank-${level}`, token);
export const tokenOf = (level) => sessionStorage.getItem(`warmrank-${level}`);
export const needsToken = (error) => error.status === 401 || error.status === 403;

const PATIENCE_MS = 30_000;

async function call(path, level, options) {
  const token = tokenOf(level) ?? tokenOf("client");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`v1/${path}`, { ...options, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({ error: `status ${response.status}` }));
  throw Object.assign(new Error(error), { status: response.status });
}

export const get = (path) => call(path, "client", {});
export const post = (path, body, level = "client") => call(path, level, { method: "POST", body });
