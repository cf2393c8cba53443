// The page's own addresses. Alert messages link to those of jobs, processes, runs and GPUs, so these must stay.

export const gpuAddress = (node, gpu) => `#/gpu/${encodeURIComponent(node)}/${encodeURIComponent(gpu)}`;
export const processAddress = (id) => `#/process/${encodeURIComponent(id)}`;
export const jobAddress = (id) => `#/job/${encodeURIComponent(id)}`;
export const runAddress = (id) => `#/run/${encodeURIComponent(id)}`;
export const nodeAddress = (node) => `#/?${new URLSearchParams({ node })}`;

export function readAddress() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { parts: path.split("/").map(decoded), query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Store a view's settings in the address without reopening the view, so that the link can be shared or reloaded. */
export function noteInAddress(query) {
  const given = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  history.replaceState(null, "", (location.hash.split("?")[0] || "#/") + (given && `?${given}`));
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}
