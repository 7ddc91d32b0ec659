"use strict";
// Whatever comes from a test goes into the page through text nodes, and never as markup.

const ROWS_PER_PAGE = 100;
const MOST_LISTED = 500;
const TIMELINE_WIDTH = 2000;
// Each status has a sign of its own, so that colour is never the only difference.
const LOOKS = {
  passed: ["✓", "good"], flaky: ["↻", "odd"], xfailed: ["⊘", "odd"], failed: ["✗", "bad"], xpassed: ["‼", "bad"],
  timeout: ["⧖", "bad"], error: ["⚠", "bad"], cancelled: ["■", "odd"], skipped: ["–", "none"],
};
const WORST_FIRST = ["failed", "timeout", "error", "xpassed", "cancelled", "xfailed", "flaky", "passed", "skipped"];

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const texts = data.texts;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  return groups;
}

class Test {
  constructor([row, start, rest, backend, status, axes, outcomes]) {
    this.row = texts[row];
    this.label = texts[start] + texts[rest];
    this.backend = texts[backend];
    this.status = data.statuses[status];
    this.axes = axes;
    this.packed = outcomes;
  }

  get outcomes() {
    return this.packed.map(([run, status, reason, devices, log, millis, cached, excluded, filtered]) => ({
      run: data.runs[run], status: data.statuses[status], reason: texts[reason], devices: texts[devices],
      log: texts[log], millis, cached, excluded, filtered,
    }));
  }

  get searched() {
    return (this.lowerCase ??= [this.label, this.row, this.backend, ...this.packed.flatMap((o) => [texts[o[2]], texts[o[3]]])]
      .join("\n").toLowerCase());
  }
}

const tests = data.tests.map((packed) => new Test(packed));
const byStatus = groupBy(tests, (test) => test.status);
const byBackend = groupBy(tests, (test) => test.backend);
const backends = [...byBackend.keys()].sort();
const number = (count) => count.toLocaleString("en");
const seconds = (millis) => `${(millis / 1000).toFixed(millis < 10000 ? 3 : 0)} s`;
const signed = (status) => `${LOOKS[status][0]} ${status}`;
const toned = (tag, status, text) => element(tag, { className: `tone ${LOOKS[status][1]}` }, text);

// Of those that were not skipped, how many passed. The bar also shows the skipped ones, as a gap.
function rate(some = []) {
  const passed = some.filter((test) => test.status === "passed" || test.status === "flaky").length;
  const tried = some.filter((test) => test.status !== "skipped").length;
  const part = (className, count) => element("span", { className, style: `width: ${(100 * count) / some.length}%` });
  const text = tried ? `${Math.floor((100 * passed) / tried)}% · ${number(passed)}/${number(tried)}` : "none ran";
  return element("div", { className: "rate" }, ...(some.length ? [element("div", { className: "bar" }, part("good", passed), part("bad", tried - passed)), text] : []));
}

function head(first, more) {
  const cells = backends.map((backend) => element("th", { scope: "col" }, backend, ...more(backend)));
  return element("thead", {}, element("tr", {}, element("th", { scope: "col" }, first), ...cells));
}

function showHeader() {
  const counts = data.statuses.filter((status) => byStatus.has(status)).map((status) => `${number(byStatus.get(status).length)} ${status}`);
  const cached = tests.filter((test) => test.packed.some((outcome) => outcome[6])).length;
  const filtered = tests.filter((test) => test.packed.some((outcome) => outcome[8])).length;
  document.title = $("verdict").textContent = `${data.green ? "✓ Passed" : "✗ Failed"}: ${counts.join(", ") || "no tests"}`;
  $("verdict").className = data.green ? "good" : "bad";
  const revisions = new Set(data.runs.map((run) => run.revision?.slice(0, 12)).filter(Boolean));
  const about = [`${number(tests.length)} tests`, cached && `${number(cached)} cached`, filtered && `${number(filtered)} filtered`,
    data.runs.map((run) => run.title).join("; ")];
  $("about").textContent = [...about, revisions.size && `revision ${[...revisions].join(", ")}`].filter(Boolean).join(" · ");
  $("problems").append(...data.problems.map((problem) => element("li", {}, problem)));
  for (const [title, entries] of data.lists.filter(([, entries]) => entries.length)) {
    const item = ([label, why]) => element("li", {}, element("code", {}, texts[label]), why === undefined ? "" : ` ${texts[why]}`);
    const more = entries.length > MOST_LISTED ? [element("li", {}, `and ${number(entries.length - MOST_LISTED)} more`)] : [];
    const list = element("ul", {}, ...entries.slice(0, MOST_LISTED).map(item), ...more);
    $("lists").append(element("details", {}, element("summary", {}, `${title} (${number(entries.length)})`), list));
  }
}

function quote(word) {
  const isPlain = [...word].every((c) => /[a-z0-9]/i.test(c) || data.plainWord.includes(c));
  return isPlain ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

function describe(test, outcome) {
  const command = [outcome.run.command, outcome.excluded ? "--run-excluded" : "", quote(test.label)].filter(Boolean).join(" ");
  const entries = [
    ["Status", element("span", {}, toned("span", outcome.status, signed(outcome.status)), outcome.cached ? " (cached)" : "",
      outcome.filtered ? " (only the cases that a filter selects)" : "")],
    ["Run", data.runs.length > 1 && outcome.run.title],
    ["Reason", outcome.reason],
    ["Device", outcome.devices],
    ["Time", outcome.millis && seconds(outcome.millis)],
    ["Run again", element("pre", { className: "command", tabIndex: 0 }, command)],
    ["Log", outcome.log && element("pre", { className: "log", tabIndex: 0 }, outcome.log)],
  ];
  return element("dl", {}, ...entries.filter(([, value]) => value).flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

function open(inCell) {
  const worstFirst = (a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status);
  const parts = [...inCell].sort(worstFirst).slice(0, MOST_LISTED).flatMap((test) => [element("h3", {}, test.label), ...test.outcomes.sort(worstFirst).map((outcome) => describe(test, outcome))]);
  $("details-body").replaceChildren(...parts);
  $("details").showModal();
  for (const log of document.querySelectorAll("pre.log")) log.scrollTop = log.scrollHeight;
}

function cell(inCell) {
  if (!inCell) return element("td", {});
  const status = WORST_FIRST.find((worst) => inCell.some((test) => test.status === worst));
  const isCached = inCell.every((test) => test.packed.every((outcome) => outcome[6]));
  const text = (isCached ? "✓ cached" : signed(status)) + (inCell.length > 1 ? ` ×${inCell.length}` : "");
  return element("td", {}, Object.assign(toned("button", status, text), { type: "button", tabIndex: -1, onclick: () => open(inCell) }));
}

const matrix = { rows: [], page: 0, head: head("Source", (backend) => [rate(byBackend.get(backend))]) };

function showPage(page) {
  const [first, count] = [page * ROWS_PER_PAGE, matrix.rows.length];
  const rows = matrix.rows.slice(first, first + ROWS_PER_PAGE).map(([name, inRow]) => {
    const cells = groupBy(inRow, (test) => test.backend);
    return element("tr", {}, element("th", { scope: "row" }, name), ...backends.map((backend) => cell(cells.get(backend))));
  });
  $("matrix").replaceChildren(matrix.head, element("tbody", {}, ...rows));
  $("matrix").querySelector("button")?.setAttribute("tabindex", 0);
  $("page").textContent = count ? `Rows ${number(first + 1)} to ${number(first + rows.length)} of ${number(count)}` : "No test matches";
  [$("previous").disabled, $("next").disabled, matrix.page] = [page === 0, first + ROWS_PER_PAGE >= count, page];
}

// Rows with something wrong come first, so that the first page shows them.
function applyFilters() {
  const words = $("text").value.toLowerCase().split(/\s+/).filter(Boolean);
  const shown = new Set([...$("statuses").querySelectorAll(":checked")].map((box) => box.value));
  const kept = tests.filter((test) => shown.has(test.status) && words.every((word) => test.searched.includes(word)));
  const rows = groupBy([...groupBy(kept, (test) => test.row)], ([, inRow]) => inRow.some((test) => LOOKS[test.status][1] === "bad"));
  matrix.rows = (rows.get(true) ?? []).concat(rows.get(false) ?? []);
  showPage(0);
}

// The matrix is one stop for Tab, and the arrow keys go to the next cell that has a test.
function moveFocus(event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  const from = event.target.closest("td");
  if (!step || !from) return;
  event.preventDefault();
  let [row, column] = [from.parentElement.rowIndex, from.cellIndex];
  for (let to; (to = $("matrix").rows[(row += step[0])]?.cells[(column += step[1])]); ) {
    const button = to.querySelector("button");
    if (button) {
      [event.target.tabIndex, button.tabIndex] = [-1, 0];
      return button.focus();
    }
  }
}

function showMatrix() {
  for (const status of data.statuses.filter((status) => byStatus.has(status))) {
    const box = element("input", { type: "checkbox", checked: true, value: status });
    $("statuses").append(element("label", {}, box, " ", toned("span", status, `${signed(status)} ${number(byStatus.get(status).length)}`)));
  }
  Object.assign($("filters"), { oninput: applyFilters, onsubmit: (event) => event.preventDefault() });
  $("previous").onclick = () => showPage(matrix.page - 1);
  $("next").onclick = () => showPage(matrix.page + 1);
  $("matrix").onkeydown = moveFocus;
  document.onkeydown = (event) => {
    if (event.key !== "/" || event.target === $("text") || $("details").open) return;
    event.preventDefault();
    $("text").focus();
  };
  applyFilters();
}

// An axis can have thousands of values, so those with the most tests that did not pass come first.
function showRates() {
  const pairs = tests.flatMap((test) => test.axes.map(([axis, value]) => ({ axis, value, test })));
  const rows = [...groupBy(pairs, (pair) => pair.axis)].flatMap(([axis, ofAxis]) => {
    const values = [...groupBy(ofAxis, (pair) => pair.value)].map(([value, some]) => ({
      name: `${texts[axis]} = ${texts[value]}`,
      cells: groupBy(some.map((pair) => pair.test), (test) => test.backend),
      trouble: some.filter((pair) => !["passed", "skipped"].includes(pair.test.status)).length,
    }));
    const shown = values.sort((a, b) => b.trouble - a.trouble).slice(0, ROWS_PER_PAGE);
    const rest = values.length - shown.length;
    return [
      ...shown.map(({ name, cells }) => element("tr", {}, element("th", { scope: "row" }, name), ...backends.map((backend) => element("td", {}, rate(cells.get(backend)))))),
      ...(rest ? [element("tr", {}, element("td", { colSpan: backends.length + 1 }, `and ${number(rest)} more values of ${texts[axis]}`))] : []),
    ];
  });
  $("rates").append(head("Axis value", () => []), element("tbody", {}, ...rows));
  $("rates-section").hidden = !rows.length;
}

// Joins the spans that overlap, or are less than `gap` apart.
function joined(spans, gap) {
  const result = [];
  for (const [from, to] of [...spans].sort((a, b) => a[0] - b[0])) {
    const last = result.at(-1);
    if (last && from <= last[1] + gap) last[1] = Math.max(last[1], to);
    else result.push([from, to]);
  }
  return result;
}

function deviceLine({ name, model, spans }, length) {
  const svg = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const entry of Object.entries(attributes)) made.setAttribute(...entry);
    return made;
  };
  const scale = TIMELINE_WIDTH / length;
  const boxes = (some, top) => joined(some, 0.5 / scale).map(([from, to]) => `M${from * scale} ${top}h${Math.max(1, (to - from) * scale)}V10H${from * scale}z`).join("");
  const idle = `idle ${Math.round(100 - (100 * joined(spans, 0).reduce((sum, [from, to]) => sum + to - from, 0)) / length)}%`;
  const picture = svg("svg", { viewBox: `0 0 ${TIMELINE_WIDTH} 10`, preserveAspectRatio: "none", role: "img", "aria-label": `${name}: ${idle}` });
  picture.append(svg("path", { class: "busy", d: boxes(spans, 4) }), svg("path", { class: "failed", d: boxes(spans.filter((span) => span[2]), 0) }));
  return element("div", { className: "device" }, element("div", {}, name, " ", element("small", {}, model ?? "")), picture, idle);
}

function showTimelines() {
  const runs = data.runs.filter((run) => run.timeline.length && run.timeline.devices.length);
  for (const { title, timeline } of runs) {
    $("timeline").append(element("h3", {}, `${title}: ${seconds(timeline.length)}`), ...timeline.devices.map((device) => deviceLine(device, timeline.length)));
  }
  $("timeline").append(element("small", {}, "A bar is a test on that device, a taller one a test that went wrong, and a gap is idle time."));
  $("timeline").hidden = !runs.length;
}

showHeader();
showMatrix();
showRates();
showTimelines();
