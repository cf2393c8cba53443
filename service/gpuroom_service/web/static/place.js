// Where the reader was in a view. The browser cannot restore that after Back, because the view is still empty then.

export function startNotingPlace() {
  history.scrollRestoration = "manual";
  const note = (link) => history.replaceState({ topPx: scrollY, link }, "");
  addEventListener("click", ({ target }) => {
    const link = target.closest("a");
    if (link) note(link.getAttribute("href"));
  });
  addEventListener("scrollend", () => note(history.state?.link));
}

/** Call this when a view opens. Call the function that it returns when the view has been drawn. */
export function placeToRestore(main) {
  const { topPx, link } = history.state ?? {};
  return () => {
    if (link) main.querySelector(`a[href="${CSS.escape(link)}"]`)?.focus({ preventScroll: true });
    if (topPx) scrollTo(0, topPx);
  };
}
