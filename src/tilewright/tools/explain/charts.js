// The drawings. `pick(name)` gives the attributes that make a shape select a dispatch.

const WIDTH = 640;

// Each node's output runs down a lane of its own until its last reader. Short edges get the inner lanes.
function assignLanes(nodes) {
  const lastReader = new Map();
  nodes.forEach((node, position) => node.inputs.forEach(input => lastReader.set(input, position)));
  const taken = [], lanes = new Map();
  for (const [first, last] of [...lastReader].sort((a, b) => a[1] - a[0] - (b[1] - b[0]))) {
    let lane = taken.findIndex(spans => spans.every(span => span[1] <= first || span[0] >= last));
    if (lane < 0) lane = taken.push([]) - 1;
    taken[lane].push([first, last]);
    lanes.set(first, lane);
  }
  return [lanes, taken.length];
}

function drawGraph(nodes, dispatches, pick) {
  const ROW = 29, BOX = 23, BARS = 470;
  const [lanes, count] = assignLanes(nodes);
  const pitch = Math.min(12, 110 / count), left = 14 + count * pitch;
  const timeOf = node => {
    const dispatch = node.kind === "dispatch" ? dispatches.get(node.name) : null;
    return dispatch?.seconds == null ? null : dispatch.seconds / dispatch.calls;
  };
  const longest = Math.max(...nodes.map(timeOf));
  const edges = nodes.flatMap((node, position) => node.inputs.map(input => {
    const x = left - 12 - lanes.get(input) * pitch, top = input * ROW + 18, bottom = position * ROW + 8;
    const d = `M${left} ${top}H${x + 5}q-5 0-5 5V${bottom - 5}q0 5 5 5H${left}m-4-3l4 3-4 3`;
    return svg("path", { d, class: "edge", "data-dispatch": node.name });
  }));
  const boxes = nodes.map((node, position) => {
    const isDispatch = node.kind === "dispatch", seconds = timeOf(node), width = BARS - 10 - left;
    const name = shorten(node.name, 26), bar = Math.max(1, 105 * seconds / longest);
    return svg("g", { transform: `translate(0 ${position * ROW + 1.5})`, ...(isDispatch ? pick(node.name) : {}) },
      tooltip(`${node.name}\n${node.summary}`),
      svg("rect", { x: left, width, height: BOX, rx: isDispatch ? 4 : 11, class: isDispatch ? "box" : "box end" }),
      svg("text", { x: left + 10, y: 15.5 }, name),
      caption(left + width - 10, 15.5, shorten(node.summary, Math.floor((width - 30) / 6.3) - name.length), "end"),
      seconds == null ? null : [
        svg("rect", { x: BARS, y: 6, width: bar, height: 11, rx: 2, class: "mark" }),
        caption(BARS + bar + 5, 15.5, duration(seconds)),
      ]);
  });
  return canvas(WIDTH, nodes.length * ROW, edges, boxes);
}

function drawRoofline(dispatches, limits, pick) {
  const points = dispatches.filter(each => each.operations && each.bytes && each.seconds);
  if (!points.length) return remark("No timed dispatch has a known count of operations.");
  const intensity = each => each.operations / each.bytes;
  const peaks = Object.entries(limits.peaks).map(([element, peak]) => [element, peak / 1e9]);
  const highest = Math.max(...peaks.map(([, peak]) => peak)), memory = limits.memory / 1e9, cache = limits.cache / 1e9;
  const decades = values =>
    [Math.floor(Math.log10(Math.min(...values) / 1.2)), Math.ceil(Math.log10(Math.max(...values) * 1.3))];
  const [x0, x1] = decades([...points.map(intensity), highest / cache / 2, 2 * highest / memory]);
  const [y0, y1] = decades([...points.map(each => each.gflops), highest, highest / 10]);
  const x = value => 48 + (Math.log10(value) - x0) / (x1 - x0) * (WIDTH - 68);
  const y = value => 226 - (Math.log10(value) - y0) / (y1 - y0) * 204;
  const ticks = (low, high) => Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step));
  const slope = (rate, name, kind) => {
    const start = Math.max(10 ** x0, 10 ** y0 / rate), end = highest / rate;
    const angle = Math.atan2(y(highest) - y(start * rate), x(end) - x(start)) * 180 / Math.PI;
    return [
      svg("path", { d: `M${x(start)} ${y(start * rate)}L${x(end)} ${y(highest)}`, class: kind }),
      svg("g", { transform: `translate(${x(start)} ${y(start * rate)}) rotate(${angle})` },
        caption(12, -5, `${name} ${digits(rate)} GB/s`)),
    ];
  };
  const total = points.reduce((sum, each) => sum + each.seconds, 0);
  // Types with about the same peak share a line's label.
  const labels = [];
  for (const [element, peak] of peaks.sort((a, b) => b[1] - a[1])) {
    const text = `${element} peak: ${digits(peak)}`, above = labels.at(-1);
    if (above && y(peak) - above.y < 12) above.text += `, ${text}`;
    else labels.push({ y: y(peak), text });
  }
  return canvas(WIDTH, 260,
    ticks(x0, x1).map(tick => [gridLine(x(tick), 22, x(tick), 226), caption(x(tick), 240, digits(tick), "middle")]),
    ticks(y0, y1).map(tick => [gridLine(48, y(tick), WIDTH - 20, y(tick)), caption(42, y(tick) + 4, digits(tick), "end")]),
    caption(WIDTH / 2, 256, "operations per byte", "middle"), caption(0, 10, "GFLOP/s"),
    slope(memory, "memory", "roof"), slope(cache, "L2", "roof cache"),
    peaks.map(([, peak]) => svg("path", { d: `M${Math.max(48, x(peak / cache))} ${y(peak)}H${WIDTH - 20}`, class: "roof" })),
    labels.map(label => caption(WIDTH - 22, label.y - 5, label.text, "end")),
    points.sort((a, b) => b.seconds - a.seconds).map(each => svg("g", pick(each.name),
      tooltip(`${each.name}\n${digits(each.gflops)} GFLOP/s, ${digits(intensity(each))} operations per byte`),
      svg("circle", { cx: x(intensity(each)), cy: y(each.gflops), r: 3 + 7 * Math.sqrt(each.seconds / total), class: "mark" }))));
}

function drawWorkspace(lifetimes, nodes, pick) {
  if (!lifetimes.length) return remark("No intermediate of a known size needs the workspace.");
  const first = nodes.findIndex(node => node.kind !== "argument");
  const count = nodes.filter(node => node.kind === "dispatch" || node.kind === "host").length;
  const top = Math.max(...lifetimes.map(each => each.offset + each.size));
  const x = position => 66 + (position - first) / count * (WIDTH - 76), y = bytes => 226 - bytes / top * 214;
  const stride = Math.ceil(count / 12);
  return canvas(WIDTH, 260,
    [0, 0.25, 0.5, 0.75, 1].map(share =>
      [gridLine(66, y(share * top), WIDTH - 10, y(share * top)), caption(60, y(share * top) + 4, size(share * top), "end")]),
    Array.from({ length: Math.ceil(count / stride) }, (_, step) =>
      caption(x(first + step * stride + 0.5), 240, String(step * stride + 1), "middle")),
    caption(WIDTH / 2, 256, "launch", "middle"),
    lifetimes.map(each => svg("g", pick(nodes[each.first].name),
      tooltip(`${size(each.size)} at offset ${each.offset}\nwritten by ${nodes[each.first].name}\nlast used by ${nodes[each.last].name}`),
      svg("rect", {
        x: x(each.first), y: y(each.offset + each.size), width: x(each.last + 1) - x(each.first),
        height: Math.max(1, y(0) - y(each.size)), rx: 2, class: "mark held",
      }))));
}

function drawArray(launch) {
  const ports = launch.flows.flatMap(flow => [flow.source, ...flow.targets]);
  const places = new Map([...ports, ...launch.tiles.map(tile => tile.place)].map(place => [String(place), place]));
  const columns = 1 + Math.max(...[...places.values()].map(place => place[0]));
  const rows = 1 + Math.max(...[...places.values()].map(place => place[1]));
  const pitch = Math.min(140, WIDTH / columns), margin = (WIDTH - pitch * columns) / 2;
  const corner = ([column, row]) => [margin + column * pitch + 12, (rows - 1 - row) * 60 + 6];
  const centre = place => [corner(place)[0] + pitch / 2 - 12, corner(place)[1] + 20];
  const streams = launch.flows.flatMap(flow => flow.targets.map(target => {
    const [x1, y1] = centre(flow.source), [x2, y2] = centre(target), bend = x1 === x2 && y1 > y2 ? -0.9 : x1 === x2 ? 0.9 : 0;
    return svg("path", { d: `M${x1} ${y1}Q${(x1 + x2) / 2 + bend * pitch} ${(y1 + y2) / 2} ${x2} ${y2}`, class: "edge", "stroke-opacity": 0.45 });
  }));
  const tiles = [...places].map(([key, place]) => {
    const tile = launch.tiles.find(each => String(each.place) === key), buffers = tile?.buffers ?? [];
    const core = launch.tracks.find(track => track.kind === "core" && String(track.place) === key);
    const held = buffers.reduce((sum, [, bytes]) => sum + bytes, 0), width = pitch - 24;
    return svg("g", { transform: `translate(${corner(place).join(" ")})` },
      tooltip([`tile (${place.join(", ")})`, ...buffers.map(([name, bytes]) => `${name}: ${size(bytes)}`)].join("\n")),
      svg("rect", { width, height: 40, rx: 5, class: core ? "box" : "box end" }),
      core ? svg("rect", { x: 4, y: 34, width: (width - 8) * core.use, height: 3, class: "use" }) : null,
      svg("text", { x: width / 2, y: 15, "text-anchor": "middle" }, core ? `core ${percent(core.use)}` : place[1] ? "memory" : "shim"),
      caption(width / 2, 29, held ? size(held) : "", "middle"));
  });
  return canvas(WIDTH, rows * 60 - 8, streams, tiles);
}

function drawTimeline(launch) {
  const ROW = 15, x = seconds => 140 + seconds / launch.seconds * (WIDTH - 190), bottom = 16 + launch.tracks.length * ROW;
  const label = track => track.kind === "stream" ? `stream from (${track.place.join(", ")})` : track.name;
  return [
    remark(`${launch.name}: ${duration(launch.seconds)}. Bottleneck: ${launch.bottleneck}.`),
    canvas(WIDTH, bottom,
      [0, 0.25, 0.5, 0.75, 1].map(share => share * launch.seconds).map(time =>
        [gridLine(x(time), 14, x(time), bottom), caption(x(time), 10, time ? duration(time) : "0", "middle")]),
      launch.tracks.map((track, row) => svg("g", { transform: `translate(0 ${16 + row * ROW})` },
        tooltip(track.name), caption(134, 10, label(track), "end"), caption(WIDTH - 4, 10, percent(track.use), "end"),
        svg("path", {
          d: track.spans.map(([start, end]) => `M${x(start)} 1H${Math.max(x(end), x(start) + 0.2)}v11H${x(start)}z`).join(""),
          class: track.kind === "core" ? "mark chosen" : "mark",
        })))),
  ];
}
