// The page's own addresses. Alerts carry those of processes and GPUs, so they must not change.

export const gpuAddress = (node, gpu) => `#/gpu/${encodeURIComponent(node)}/${encodeURIComponent(gpu)}`;
export const processAddress = (id) => `#/process/${encodeURIComponent(id)}`;
export const nodeAddress = (node) => `#/?${new URLSearchParams({ node })}`;

export function readAddress() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { parts: path.split("/").map(decoded), query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Put a view's choices in the address, so that it can be shared or left on a screen, without opening it anew. */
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
