// Draws /api/status twice a second. Every name and message goes into the page as text, never as markup.
"use strict";

const BOX = {width: 190, height: 100, gapX: 130, gapY: 24};
const MOST_SOURCES = 50;
const SILENT_SECONDS = 10;
const LEVELS = {chosen: "", degraded: "warning", failed: "error"};

const byId = (id) => document.getElementById(id);
const count = (number) => number === null ? "–" : number.toLocaleString("en-US");
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const shorten = (text, most) => text.length > most ? text.slice(0, most - 1) + "…" : text;

function scaled(value, unit) {
  const step = Math.max(0, Math.min(4, Math.floor(Math.log10(value * 1.0005) / 3)));
  return `${Number((value / 1000 ** step).toPrecision(3))} ${["", "k", "M", "G", "T"][step]}${unit}`;
}

function duration(seconds) {
  const whole = Math.floor(seconds);
  const two = (part) => String(Math.floor(part) % 60).padStart(2, "0");
  return `${Math.floor(whole / 3600)}:${two(whole / 60)}:${two(whole)}`;
}

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.textContent = text;
  return parent.appendChild(element);
}

// The first `names` columns are text, and the others numbers. A row is {cells, level}.
function fillTable(id, heads, names, rows) {
  const table = byId(id);
  table.replaceChildren();
  for (const [tag, row] of [["th", {cells: heads}], ...rows.map((each) => ["td", each])]) {
    const line = add(table, "tr", {class: row.level || ""});
    row.cells.forEach((cell, at) => add(line, tag, {class: at < names ? "" : "number"}, cell));
  }
}

function sourceName(source) {
  return source.overflow ? "overflow" : Object.entries(source.id).map((pair) => pair.join("=")).join(",") || "all";
}

// The table of losses, from api/loss-kinds.
let lossKinds = null;

function describe(loss) {
  const kind = lossKinds.find(({kind, effect}) => kind === loss.kind && effect === loss.effect);
  return `${loss.device}: ${count(loss.count)} ${loss.kind}` + (kind ? ` (${kind.unit}). ${kind.sentence}` : "");
}

// What is wrong, as [level, sentence], the worst first.
function findings(status) {
  const found = status.quality === "good" ? []
    : [[LEVELS[status.quality], `The quality of the run is ${status.quality}.`]];
  status.losses.filter(({effect}) => effect !== "chosen")
    .forEach((loss) => found.push([LEVELS[loss.effect], describe(loss)]));
  status.failures.forEach((text) => found.push(["error", text]));
  const live = status.state === "running";
  for (const [name, device] of Object.entries(status.devices)) {
    if (device.bottleneck) {
      const stalled = device.frames_per_second === 0;
      found.push([stalled ? "error" : "warning", `${name} ${stalled ? "has stalled, and " : ""}is the bottleneck`]);
    }
    if (device.trouble && device.state !== "failed") found.push(["warning", `${name}: ${device.trouble}`]);
    if (device.state === "restarting") found.push(["warning", `${name} is restarting`]);
    if (device.silent_seconds) {
      found.push(["warning", `${name}: the board has been silent for ${duration(device.silent_seconds)}`]);
    }
  }
  const silent = status.sources.filter((source) => live && source.idle_seconds > SILENT_SECONDS).length;
  if (silent) found.push(["warning", `${count(silent)} of ${count(status.sources.length)} sources are silent`]);
  return found.sort((a, b) => a[0].localeCompare(b[0]));
}

function showVerdict(level, lines) {
  byId("verdict").className = level;
  byId("verdict").replaceChildren();
  lines.forEach(([own, text]) => add(byId("verdict"), "div", {class: own}, text));
}

function showHead(status) {
  document.title = `${status.node}: ${status.state}`;
  byId("node").textContent = status.node;
  byId("state").textContent = status.state;
  byId("state").className = `badge ${{running: "good", paused: "warning"}[status.state] || ""}`;
  const idle = status.state === "idle";
  byId("run").textContent = status.started === null ? "no run yet" : [
    `${idle ? "last run" : "run"} ${status.run}`, duration(status.elapsed_seconds), status.comment, ...status.tags,
  ].filter(Boolean).join(" · ");
  const found = findings(status);
  const between = sum(Object.values(status.between_runs).map((board) => board.frames));
  const fine = idle ? `Ready for a run. ${count(between)} frames have come between runs.`
    : "All is well: every frame is accounted for.";
  showVerdict(found.length ? found[0][0] : "good", found.length ? found : [["good", fine]]);
}

// Each device stands one column to the right of the last one that feeds it.
function layOut(status) {
  const columns = new Map(Object.keys(status.devices).map((name) => [name, 0]));
  for (let round = 0; round < columns.size; ++round) {
    status.links.forEach(({from, to}) => columns.set(to, Math.max(columns.get(to), columns.get(from) + 1)));
  }
  const rows = [];
  return new Map([...columns].map(([name, column]) => {
    rows[column] = (rows[column] ?? -1) + 1;
    return [name, {x: 2 + column * (BOX.width + BOX.gapX), y: 2 + rows[column] * (BOX.height + BOX.gapY)}];
  }));
}

function drawBar(parent, x, y, width, share) {
  add(parent, "rect", {class: "track", x, y, width, height: 5, rx: 2});
  add(parent, "rect", {class: share > 0.85 ? "full" : "fill", x, y, width: width * Math.min(1, share), height: 5, rx: 2});
}

function drawLink(svg, link, from, to, atSender) {
  const [x1, y1, x2, y2] = [from.x + BOX.width, from.y + BOX.height / 2, to.x, to.y + BOX.height / 2];
  const bend = atSender ? x2 - 22 : x1 + 22;
  const group = add(svg, "g", {class: "link"});
  add(group, "path", {class: link.lossy ? "lossy" : "", d: `M${x1},${y1}H${bend}V${y2}H${x2}m-7,-4l7,4l-7,4`});
  const [x, y] = atSender ? [x1 + 8, y1] : [x2 - BOX.gapX + 30, y2];
  add(group, "text", {x, y: y - 6}, scaled(link.bytes_per_second, "B/s"));
  drawBar(group, x, y + 7, 80, link.queue_depth / link.queue);
  add(group, "text", {class: "faint", x, y: y + 26}, `queue ${count(link.queue_depth)}`);
}

function drawDevice(svg, name, device, place) {
  const troubled = device.trouble || device.bottleneck || device.state === "restarting";
  const level = device.state === "failed" ? "error" : troubled ? "warning" : device.state === "running" ? "good" : "info";
  const group = add(svg, "g", {class: `device ${level}`, transform: `translate(${place.x},${place.y})`});
  add(group, "title", {}, [name, device.trouble].filter(Boolean).join(": "));
  add(group, "rect", {class: "box", width: BOX.width, height: BOX.height, rx: 6});
  add(group, "text", {class: "name", x: 10, y: 20}, shorten(name, 19));
  add(group, "text", {class: "faint", x: 10, y: 37}, device.type);
  add(group, "text", {class: "mark", x: BOX.width - 10, y: 37, "text-anchor": "end"},
      device.bottleneck ? "bottleneck" : device.trouble && device.state !== "failed" ? "trouble" : device.state);
  add(group, "text", {x: 10, y: 56}, scaled(device.frames_per_second, "Hz"));
  add(group, "text", {class: "faint", x: BOX.width - 10, y: 56, "text-anchor": "end"},
      `CPU ${Math.round(100 * device.cpu_share)}%`);
  if (device.pool && device.pid) {
    const share = 1 - device.pool.free_slots / device.pool.slots;
    add(group, "text", {class: "faint", x: 10, y: 78}, `pool ${Math.round(100 * share)}%`);
    drawBar(group, 10, 85, BOX.width - 20, share);
  } else if (device.free_bytes) {
    add(group, "text", {class: "faint", x: 10, y: 78}, `${scaled(device.free_bytes, "B")} free`);
  }
}

function showDiagram(status) {
  const svg = byId("diagram");
  const places = layOut(status);
  svg.replaceChildren();
  svg.setAttribute("width", Math.max(...[...places.values()].map(({x}) => x)) + BOX.width + 2);
  svg.setAttribute("height", Math.max(...[...places.values()].map(({y}) => y)) + BOX.height + 2);
  for (const link of status.links) {
    const joins = status.links.filter(({to}) => to === link.to).length > 1;
    drawLink(svg, link, places.get(link.from), places.get(link.to), joins);
  }
  places.forEach((place, name) => drawDevice(svg, name, status.devices[name], place));
}

function showLedger(status) {
  const rows = Object.entries(status.devices).map(([name, device]) => {
    const lost = Object.entries(device.dropped);
    if (device.dead_lettered) lost.push(["dead_lettered", device.dead_lettered]);
    return {level: device.lost ? "warning" : "", cells: [
      name, count(device.frames_in), count(device.frames_out), count(device.in_flight ?? null), count(device.filtered),
      lost.map(([reason, frames]) => `${count(frames)} ${reason}`).join(", ") || "0", count(device.restarts)]};
  });
  rows.push({level: status.balanced ? "good" : "error", cells: [status.balanced ? "balanced" : "does not balance"]});
  fillTable("ledger", ["device", "in", "out", "in flight", "filtered", "dropped", "restarts"], 1, rows);
}

function showHits(status) {
  const branches = status.ledger.hits;
  const always = ["decoded", "stored", "cut", "late"];
  const columns = Object.keys(branches[0] ?? {}).filter(
      (key) => key !== "to" && (always.includes(key) || branches.some((branch) => branch[key])));
  byId("hit-section").hidden = branches.length === 0;
  fillTable("hits", ["to", ...columns.map((key) => key.replace("_", " "))], 1, branches.map((branch) => ({
    level: branch.late ? "warning" : "", cells: [branch.to.join(", "), ...columns.map((key) => count(branch[key]))]})));
}

function showLosses(status) {
  byId("loss-section").hidden = status.losses.length === 0;
  fillTable("losses", ["effect", "loss"], 2,
            status.losses.map((loss) => ({level: LEVELS[loss.effect], cells: [loss.effect, describe(loss)]})));
}

function showSources(status) {
  const isSilent = (source) => status.state === "running" && source.idle_seconds > SILENT_SECONDS;
  const worstFirst = [...status.sources].sort((a, b) => b.missing - a.missing || isSilent(b) - isSilent(a));
  const rows = worstFirst.slice(0, MOST_SOURCES).map((source) => ({
    level: source.missing || isSilent(source) ? "warning" : "",
    cells: [source.device, sourceName(source), count(source.frames), count(source.missing), count(source.repeated),
            count(source.reordered), isSilent(source) ? duration(source.idle_seconds) : ""]}));
  if (worstFirst.length > MOST_SOURCES) rows.push({cells: [`and ${count(worstFirst.length - MOST_SOURCES)} more`]});
  fillTable("sources", ["readout", "source", "frames", "missing", "repeated", "reordered", "silent"], 2, rows);
}

function showChannels(status) {
  const rows = Object.entries(status.devices).flatMap(([name, device]) => device.channels.map((channel) => ({
    level: channel.peers === 0 && status.state === "running" ? "warning" : "",
    cells: [`${name}.${channel.channel}[${channel.index}]`, channel.type, channel.address,
            ...[channel.peers, channel.messages_rx, channel.messages_tx, channel.queue_depth,
                sum(Object.values(channel.dropped)), channel.refused].map(count)]})));
  byId("channel-section").hidden = rows.length === 0;
  fillTable("channels", ["channel", "type", "address", "peers", "in", "out", "queue", "dropped", "refused"], 3, rows);
}

function showEvents(status) {
  fillTable("events", ["time", "device", "event"], 3, [...status.events].reverse().map((event) => ({
    level: event.level, cells: [new Date(event.time).toLocaleTimeString("en-GB"), event.device || "", event.text]})));
}

async function refresh() {
  let status = null;
  try {
    const get = async (route) => (await fetch(route, {signal: AbortSignal.timeout(5000)})).json();
    lossKinds ??= await get("api/loss-kinds");
    status = await get("api/status");
  } catch {
    showVerdict("error", [["error", "The node does not answer. What follows is old."]]);
  }
  setTimeout(refresh, 500);
  document.body.classList.toggle("stale", status === null);
  if (status) {
    [showHead, showDiagram, showLosses, showLedger, showHits, showSources, showChannels, showEvents]
      .forEach((show) => show(status));
  }
}

refresh();
