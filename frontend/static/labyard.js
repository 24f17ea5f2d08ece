// Every page but the terminal works without this script. It adds live parts and copy buttons.
"use strict";

// For someone who has not said their time zone.
function suggestTimeZone() {
  for (const input of document.querySelectorAll("[data-suggest-zone] #time_zone")) {
    input.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
  }
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  let copied = true;
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    // Over plain HTTP browsers have no clipboard object.
    getSelection().selectAllChildren(source);
    copied = document.execCommand("copy");
  }
  button.textContent = copied ? "Copied" : "Press Ctrl-C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function keepLive(live) {
  const offline = document.getElementById("offline");
  let shown = live.innerHTML;
  let events;

  live.addEventListener("htmx:beforeSwap", ({ detail }) => {
    const page = new DOMParser().parseFromString(detail.serverResponse, "text/html");
    const fresh = page.getElementById("live")?.innerHTML;
    // A swap loses a selection, or a click that is half made, so none is made for nothing.
    detail.shouldSwap = fresh !== undefined && fresh !== shown;
    detail.isError = false;
    shown = fresh ?? shown;
    if (detail.xhr.status === 404) location.assign("/");
    // The sign-in page, which is a 401 where it asks for a Kerberos ticket.
    else if ([200, 401].includes(detail.xhr.status) && fresh === undefined) location.assign(detail.xhr.responseURL);
  });

  // Browsers allow six connections to a host, so tabs that nobody looks at give theirs up.
  function listen() {
    events?.close();
    if (document.hidden) return;
    events = new EventSource("/events");
    events.onmessage = () => {
      offline.hidden = true;
      htmx.trigger(live, "changed");
    };
    events.onerror = () => {
      setTimeout(() => (offline.hidden = document.hidden || events.readyState === EventSource.OPEN), 1500);
      // The browser gives up on an error page, as from a proxy, or on being sent to sign in.
      if (events.readyState === EventSource.CLOSED) {
        htmx.trigger(live, "changed");
        setTimeout(listen, 3000);
      }
    };
  }
  document.addEventListener("visibilitychange", listen);
  listen();
}

document.addEventListener("click", ({ target }) => target.dataset?.copy && copy(target));
document.addEventListener("DOMContentLoaded", () => {
  const live = document.getElementById("live");
  if (live) keepLive(live);
  suggestTimeZone();
  document.querySelector("form[data-send-at-once]")?.submit();
});
