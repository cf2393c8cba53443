// The light or dark theme. It follows the system setting until the user chooses one.

const KEY = "gpuroom.theme";

export function startTheme(button) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const systemTheme = () => (system.matches ? "dark" : "light");
  let chosen = null;
  try {
    chosen = localStorage.getItem(KEY);
  } catch {
    // The browser forbids storage.
  }
  const other = () => ((chosen ?? systemTheme()) === "dark" ? "light" : "dark");

  function apply() {
    document.documentElement.dataset.theme = chosen ?? systemTheme();
    button.title = button.ariaLabel = `Switch to the ${other()} theme`;
  }

  button.onclick = () => {
    chosen = other() === systemTheme() ? null : other();
    apply();
    if (chosen) localStorage.setItem(KEY, chosen);
    else localStorage.removeItem(KEY);
  };
  system.addEventListener("change", apply);
  apply();
}
