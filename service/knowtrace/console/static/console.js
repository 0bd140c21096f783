// Draws the charts, follows jobs and uploads files. All markup comes from the server.
"use strict";

const plotlyAddress = document.currentScript.dataset.plotly;
const AS_FRAGMENT = { "X-Fragment": "1" };

function drawCharts() {
  const charts = document.querySelectorAll("[data-figure]");
  if (!charts.length) return;
  const axis = { gridcolor: "#eceff4", zeroline: false, automargin: true, fixedrange: true };
  const template = {
    layout: {
      font: { family: "system-ui, sans-serif", color: "#5b6678" },
      margin: { t: 10, r: 10, b: 30, l: 40 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      xaxis: axis,
      yaxis: axis,
    },
  };
  const script = document.createElement("script");
  script.src = plotlyAddress;
  script.onload = () => {
    for (const chart of charts) {
      const { data, layout } = JSON.parse(chart.dataset.figure);
      Plotly.newPlot(chart, data, { ...layout, template }, { displayModeBar: false, responsive: true });
    }
  };
  document.head.append(script);
}

// Shows a job in `place` until it has ended.
async function follow(place, address) {
  for (;;) {
    const reply = await fetch(address, { headers: AS_FRAGMENT }).catch(() => null);
    if (reply?.redirected) return location.reload(); // the session has ended
    if (reply && reply.status < 500) {
      const hadFocus = place.contains(document.activeElement);
      place.innerHTML = await reply.text();
      if (hadFocus) place.querySelector("button, a")?.focus();
      if (!place.querySelector("[data-poll]")) return;
    }
    await new Promise((wake) => setTimeout(wake, 500));
  }
}

// fetch reports no progress of an upload.
function send(address, file, csrf, bar) {
  return new Promise((done) => {
    const request = new XMLHttpRequest();
    request.open("POST", address);
    for (const header of Object.entries({ ...AS_FRAGMENT, "X-CSRF-Token": csrf })) request.setRequestHeader(...header);
    request.upload.onprogress = (event) => (bar.value = event.loaded / event.total);
    request.onloadend = () => done(request);
    request.send(file);
  });
}

async function upload(form, submitter) {
  const file = form.querySelector("[type=file]").files[0];
  const query = new URLSearchParams([...new FormData(form, submitter)].filter(([, value]) => value));
  const columns = [...form.querySelectorAll("[data-column]")].filter((input) => input.value);
  query.set("filename", file.name);
  query.set("columns", JSON.stringify(Object.fromEntries(columns.map((input) => [input.dataset.column, input.value]))));

  const place = document.getElementById("outcome");
  place.innerHTML = '<div class="card row"><progress aria-label="Upload"></progress><span>Uploading</span></div>';
  const buttons = form.querySelectorAll("button");
  buttons.forEach((button) => (button.disabled = true));
  const reply = await send(`${form.dataset.upload}?${query}`, file, form.dataset.csrf, place.querySelector("progress"));
  if (reply.responseURL.endsWith("/sign-in")) location.reload();
  else if (reply.status === 200) await follow(place, JSON.parse(reply.responseText).job);
  else if (reply.getResponseHeader("Content-Type")?.startsWith("text/html")) place.innerHTML = reply.responseText;
  else place.innerHTML = '<p class="alert bad">The upload broke off, and nothing was stored. Choose the file again.</p>';
  buttons.forEach((button) => (button.disabled = false));
  submitter.focus();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.dataset.upload) {
    event.preventDefault();
    upload(form, event.submitter);
  } else if (form.dataset.confirm && !confirm(form.dataset.confirm)) {
    event.preventDefault();
  }
});

const job = document.querySelector("[data-poll]");
if (job) {
  const place = document.createElement("div");
  job.replaceWith(place);
  place.append(job);
  follow(place, job.dataset.poll);
}
drawCharts();
