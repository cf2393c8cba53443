// The address holds all that the reader has chosen, so that Back, a reload and a shared link show the same.
// Its path names the view, and its query holds the view's settings. No view keeps a copy of them.

const word = encodeURIComponent;

// Alert messages link to the addresses of jobs, processes, runs and GPUs, so these must stay.
export const gpuAddress = (node, gpu, chosen) => addressOf(`gpu/${word(node)}/${word(gpu)}`, chosen);
export const processAddress = (id) => addressOf(`process/${word(id)}`);
export const jobAddress = (id) => addressOf(`job/${word(id)}`);
export const runAddress = (id) => addressOf(`run/${word(id)}`);
export const nodeAddress = (node) => addressOf("", { node });

/** A setting that is null, empty or 0 is left out. */
export function addressOf(path, chosen = {}) {
  const query = String(new URLSearchParams(Object.entries(chosen).filter(([, value]) => value)));
  return `#/${path}${query && `?${query}`}`;
}

const pathAndQuery = () => location.hash.match(/^#?\/?([^?]*)\??(.*)$/).slice(1);

export const pathParts = () => pathAndQuery()[0].split("/").map(decoded);

/** The settings of the open view, as strings. */
export const settings = () => Object.fromEntries(new URLSearchParams(pathAndQuery()[1]));

/** A setting that counts something, such as rows to skip. Anything else that a person may have typed is 0. */
export const countSetting = (name) => (/^\d{1,7}$/.test(settings()[name]) ? Number(settings()[name]) : 0);

/** The address of the open view with some settings changed, for a link. */
export const addressWith = (changes) => addressOf(pathAndQuery()[0], { ...settings(), ...changes });

/** Change settings of the open view. It is then drawn and loaded again. Back does not stop at each change. */
export function changeSettings(changes) {
  history.replaceState(history.state, "", addressWith(changes));
  dispatchEvent(new Event("settingschange"));
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}
