// Buttons and forms that send a request. One press sends one request, however the person clicks.

import { html, show } from "./dom.js";
import { Outage, Outdated, Refusal } from "./server.js";
import { prose } from "./widgets.js";

const [DOUBLE_CLICK_MS, DOUBLE_CLICK_PX] = [600, 5];
let [lastClick, actedOn] = [null, null];

/**
 * Returns a handler for a button's `onclick` or a form's `onsubmit`. It runs `request`, and disables the button, or the
 * form's buttons, until that has ended. If the server refuses or does not answer, `errorText` shows why.
 */
export const once = (request, errorText) => async (event) => {
  event.preventDefault();
  const control = event.currentTarget;
  if (control.ariaBusy) return;
  const [held, focused] = [[control, ...control.querySelectorAll("button:enabled")], document.activeElement];
  actedOn = lastClick;
  setBusy(held, true);
  errorText.clear();
  try {
    await request();
  } catch (error) {
    if (error instanceof Refusal || error instanceof Outage) errorText.tell(error);
    else if (!(error instanceof Outdated)) throw error;
  } finally {
    setBusy(held, false);
    // A button loses the focus when it is disabled.
    if (document.activeElement === document.body) focused.focus({ preventScroll: true });
  }
};

function setBusy(elements, isBusy) {
  for (const element of elements) {
    element.ariaBusy = isBusy ? "true" : null;
    if (element.matches("button")) element.disabled = isBusy;
  }
}

/** The place for the error of a `once`. Put its `element` beside the control. `tell` takes an error or a sentence. */
export function complaint() {
  const element = html("p", { class: "complaint", role: "alert" });

  function tell(error) {
    element.classList.toggle("about-outage", error instanceof Outage);
    show(element, prose(error.message ?? error));
  }

  return { element, tell, clear: () => show(element) };
}

/** For when the server answers again, because these complaints are then no longer true. */
export function withdrawOutageComplaints() {
  for (const element of document.querySelectorAll(".about-outage")) show(element);
}

// A quick request ends between the two clicks of a double click. The second would then hit whatever has moved there.
addEventListener(
  "click",
  (event) => {
    if (!event.detail) return; // It came from the keyboard.
    const isSoon = actedOn && event.timeStamp - actedOn.timeStamp < DOUBLE_CLICK_MS;
    if (isSoon && Math.hypot(event.clientX - actedOn.clientX, event.clientY - actedOn.clientY) < DOUBLE_CLICK_PX) {
      event.preventDefault();
      event.stopPropagation();
    } else lastClick = event;
  },
  { capture: true },
);
