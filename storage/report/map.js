// The map: nodes on a canvas, under labels that never overlap and grow finer with the zoom.

function startMap() {
  const frame = byId("map"), canvas = byId("canvas"), layer = byId("labels"), tip = byId("tip");
  const pen = canvas.getContext("2d");
  const [xs, ys] = [nodes.x, nodes.y].map((values) => Float32Array.from(values, (value) => value / data.grid));
  const everyNode = Array.from(xs.keys());
  const byDegree = [...everyNode].sort((a, b) => nodes.degree[b] - nodes.degree[a]);
  const largestRadiusDegree = Math.max(nodes.degree[byDegree[0]], 8 * nodes.degree[byDegree[nodeCount >> 1]]) || 1;
  const bySize = clusters.filter((cluster) => cluster.members.length).sort((a, b) => b.size - a.size);
  const view = { x: 0.5, y: 0.5, scale: 1 };
  let width = 0, height = 0, whole = { ...view }, groups = [], waiting = 0, flight = 0, isClose = false;

  const screenX = (x) => (x - view.x) * view.scale + width / 2;
  const screenY = (y) => (y - view.y) * view.scale + height / 2;
  const isInView = (x, y) => x > -9 && y > -9 && x < width + 9 && y < height + 9;
  const zoom = () => view.scale / whole.scale;
  const baseRadius = () => Math.min(Math.max(0.17 * view.scale / Math.sqrt(nodeCount), 0.7), 4.5);
  const radiusOf = (node, base) => base * (nodeCount > 3000 ? 1 : 0.75 + 1.4 * (nodes.degree[node] / largestRadiusDegree) ** 0.7);

  // The box around some nodes, without a share of the farthest on each side.
  function boxOf(members, spared) {
    const [across, down] = [xs, ys].map((values) => Float32Array.from(members, (node) => values[node]).sort());
    const at = (values, share) => values[Math.round(share * (values.length - 1))];
    const [left, right, top, bottom] = [across, down].flatMap((values) => [at(values, spared), at(values, 1 - spared)]);
    return { x: (left + right) / 2, y: (top + bottom) / 2, width: right - left, height: bottom - top };
  }

  function viewOf(box, fill) {
    const least = 4 / Math.sqrt(nodeCount + 36);
    return { x: box.x, y: box.y, scale: fill * Math.min(width / Math.max(box.width, least), height / Math.max(box.height, least)) };
  }

  // A label stands on the member nearest to the middle, since the middle itself may be empty.
  function anchorOf(cluster) {
    const gap = (node, box) => Math.hypot(xs[node] - box.x, ys[node] - box.y);
    const nearest = (box) => cluster.members.reduce((a, b) => (gap(b, box) < gap(a, box) ? b : a));
    return (cluster.anchor ??= nearest(boxOf(cluster.members, 0.5)));
  }

  function regroup() {
    const chosen = selection.cluster, found = new Map([[null, []]]);
    const level = Math.max(colourLevel + isClose, chosen.level ? (parts(chosen)[0]?.level ?? chosen.level) : 0);
    const colours = clusters.map((home) => (isWithin(home, chosen) ? (ancestors(home)[level - 1] ?? home).colour : null));
    for (const node of everyNode) {
      const colour = colours[nodes.home[node]] ?? null;
      (found.get(colour) ?? found.set(colour, []).get(colour)).push(node);
    }
    groups = [...found];
  }

  function drawEdges(colour, alpha, isDrawn) {
    Object.assign(pen, { strokeStyle: colour, globalAlpha: alpha, lineWidth: 0.7 }).beginPath();
    for (let at = 0; at < data.edges.length; at += 2) {
      const a = data.edges[at], b = data.edges[at + 1];
      if (!isDrawn(a, b)) continue;
      pen.moveTo(screenX(xs[a]), screenY(ys[a]));
      pen.lineTo(screenX(xs[b]), screenY(ys[b]));
    }
    pen.stroke();
  }

  function draw() {
    waiting = 0;
    const style = getComputedStyle(frame), [dim, ink] = ["--dim", "--ink"].map((name) => style.getPropertyValue(name));
    const base = baseRadius(), marked = selection.node;
    let visible = 0;
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, height);
    drawEdges(dim, Math.min(0.25, 5 / Math.sqrt(data.edges.length + 1)), () => true);
    drawEdges(ink, 0.7, (a, b) => a === marked || b === marked);
    for (const [colour, members] of groups) {
      Object.assign(pen, { fillStyle: colour ?? dim, globalAlpha: colour ? 0.85 : 0.16 });
      for (const node of members) {
        const x = screenX(xs[node]), y = screenY(ys[node]);
        if (!isInView(x, y)) continue;
        visible++;
        if (base < 1.3) pen.fillRect(x - base, y - base, 2 * base, 2 * base);
        else {
          pen.beginPath();
          pen.arc(x, y, radiusOf(node, base), 0, 7);
          pen.fill();
        }
      }
    }
    if (marked >= 0) {
      Object.assign(pen, { strokeStyle: ink, globalAlpha: 1, lineWidth: 2 }).beginPath();
      pen.arc(screenX(xs[marked]), screenY(ys[marked]), radiusOf(marked, base) + 4, 0, 7);
      pen.stroke();
    }
    label(visible, style.fontFamily);
    frame.dataset.zoom = zoom().toFixed(2);
  }

  function label(visible, family) {
    const zoomBox = byId("zoom"), taken = [[zoomBox.offsetLeft, zoomBox.offsetTop, width, height]], placed = [];
    const labelled = new Set(), chosen = selection.cluster, small = width < 500 ? 0.88 : 1;

    function place(lines, node, size, { kind, weight, rise = 0, gap = 4 }) {
      let x = screenX(xs[node]), y = screenY(ys[node]) - rise;
      if (!isInView(x, y)) return null;
      pen.font = `${weight} ${size}px ${family}`;
      const half = Math.min(Math.max(...lines.map((line) => pen.measureText(line).width)) + 6, 240) / 2;
      const up = lines.length * size * 0.6;
      x = Math.min(Math.max(x, half + 2), width - half - 2);
      y = Math.min(Math.max(y, up + 2), height - up - 2);
      const box = [x - half - gap, y - up - gap / 2, x + half + gap, y + up + gap / 2];
      if (taken.some((other) => box[0] < other[2] && other[0] < box[2] && box[1] < other[3] && other[1] < box[3])) return null;
      const made = element("div", { className: kind }, lines.map((line) => element("bdi", {}, line)));
      made.style.cssText = `left:${x - half}px;top:${y - up}px;width:${2 * half}px;font-size:${size}px;font-weight:${weight}`;
      taken.push(box);
      placed.push(made);
      return made;
    }

    const nodeLabel = (node) => place([nodes.name[node]], node, 11, { kind: "node", weight: 400, rise: radiusOf(node, baseRadius()) + 9, gap: 2 });
    if (selection.node >= 0) nodeLabel(selection.node);
    for (const cluster of bySize) {
      if (placed.length >= 70) break;
      // About how many pixels across the cluster is.
      const span = 0.75 * view.scale * Math.sqrt(cluster.size / data.total);
      const isFine = cluster.level > colourLevel;
      const isOutgrown = span > 1.1 * Math.min(width, height) && zoom() > 1.5 && parts(cluster).length;
      if (cluster.level < colourLevel && cluster.children.length) continue;
      if (isOutgrown || !isWithin(cluster, chosen)) continue;
      if (cluster !== chosen && span < (!isFine ? 8 : chosen.level ? 22 : zoom() < 1.3 ? 1e9 : 28)) continue;
      if (cluster === chosen && parts(cluster).length > 1 && span > 150) continue;
      // A place has at most two labels over it, and no second one for nearly the same nodes.
      const over = ancestors(cluster).filter((above) => labelled.has(above));
      if (over.length > 1 || over.some((above) => cluster.size > 0.6 * above.size)) continue;
      const size = Math.round(small * Math.min(10.5 + span / 45, isFine ? 14 : 17));
      const lines = wrapped(cluster.name), look = { kind: "cluster", weight: isFine && !chosen.level ? 500 : 650 };
      const reach = Math.min(span / 3, 30);
      let made = null;
      for (let shown = lines.length; shown && !made; shown--) {
        for (const rise of [0, reach, -reach]) made ??= place(lines.slice(0, shown), anchorOf(cluster), size, { ...look, rise });
      }
      if (!made) continue;
      made.cluster = cluster;
      made.style.setProperty("--colour", cluster.colour);
      labelled.add(cluster);
    }
    if (visible < (width * height) / 600) {
      for (const node of byDegree) {
        if (placed.length >= Math.min(nodeCount <= 100 ? 80 : 10 * (zoom() ** 2 - 1), 80) + labelled.size) break;
        if (node !== selection.node && isInView(screenX(xs[node]), screenY(ys[node])) && isWithin(homeOf(node), chosen)) nodeLabel(node);
      }
    }
    layer.replaceChildren(...placed);
  }

  function wrapped(name) {
    const lines = [];
    for (const part of name.split(" · ")) {
      if (lines.length && lines.at(-1).length + part.length < 17) lines.push(`${lines.pop()} · ${part}`);
      else lines.push(part);
    }
    return lines.slice(0, name.length > 32 ? 2 : 3);
  }

  const redraw = () => (waiting ||= requestAnimationFrame(draw));

  function moveTo(next) {
    const scale = Math.min(Math.max(next.scale, 0.7 * whole.scale), 400 * whole.scale);
    Object.assign(view, { x: Math.min(Math.max(next.x, 0), 1), y: Math.min(Math.max(next.y, 0), 1), scale });
    tip.hidden = true;
    if (isClose !== (isClose = zoom() > 2.5)) regroup();
    redraw();
  }

  function flyTo(target) {
    const from = { ...view }, started = performance.now();
    const duration = matchMedia("(prefers-reduced-motion: reduce)").matches ? 1 : 350;
    cancelAnimationFrame(flight);
    (function step() {
      const done = Math.min((performance.now() - started + 1) / duration, 1), eased = done * (2 - done);
      const mix = (a, b) => a + (b - a) * eased;
      moveTo({ x: mix(from.x, target.x), y: mix(from.y, target.y), scale: 1 / mix(1 / from.scale, 1 / target.scale) });
      if (done < 1) flight = requestAnimationFrame(step);
    })();
  }

  // Zoom about a point of the screen, and then shift by some pixels.
  function nudge(factor, [x, y] = [width / 2, height / 2], [right, down] = [0, 0]) {
    cancelAnimationFrame(flight);
    const scale = Math.min(Math.max(view.scale * factor, 0.7 * whole.scale), 400 * whole.scale);
    const kept = 1 / view.scale - 1 / scale;
    moveTo({ x: view.x + (x - width / 2) * kept - right / scale, y: view.y + (y - height / 2) * kept - down / scale, scale });
  }

  function nodeAt([x, y]) {
    let best = -1, least = 12 ** 2;
    for (let node = 0; node < nodeCount; node++) {
      const square = (screenX(xs[node]) - x) ** 2 + (screenY(ys[node]) - y) ** 2;
      if (square < least) [best, least] = [node, square];
    }
    return best;
  }

  function hover(point) {
    const node = nodeAt(point);
    if ((tip.hidden = node < 0)) return;
    const home = homeOf(node), path = [...new Set([ancestors(home)[colourLevel - 1] ?? home, home])];
    tip.replaceChildren(
      element("b", {}, element("bdi", {}, nodes.name[node])),
      element("span", { className: "dim" }, nodeFacts(node)),
      ...path.filter((cluster) => cluster.level).map((cluster) => element("span", {}, swatch(cluster), element("bdi", {}, cluster.name))),
    );
    tip.style.left = `${Math.max(Math.min(point[0] + 14, width - tip.offsetWidth - 4), 0)}px`;
    tip.style.top = `${point[1] + (point[1] > height / 2 ? -tip.offsetHeight - 12 : 16)}px`;
  }

  function listen() {
    const pointers = new Map();
    const pointOf = (event) => [event.clientX - frame.getBoundingClientRect().left, event.clientY - frame.getBoundingClientRect().top];
    let travelled = 0, pressed = null;
    frame.onpointerdown = (event) => {
      if (event.target.closest("button") || event.button) return;
      [travelled, pressed] = [pointers.size ? 99 : 0, event.target.closest(".cluster")?.cluster];
      pointers.set(event.pointerId, pointOf(event));
      frame.setPointerCapture(event.pointerId);
    };
    frame.onpointermove = (event) => {
      const now = pointOf(event), before = pointers.get(event.pointerId);
      if (!before) return hover(now);
      const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
      const reach = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
      const shift = [now[0] - before[0], now[1] - before[1]];
      travelled += Math.hypot(...shift);
      pointers.set(event.pointerId, now);
      other ? nudge(reach(now) / reach(before), other) : nudge(1, now, shift);
    };
    frame.onpointerup = (event) => {
      if (!pointers.delete(event.pointerId) || travelled > 5) return;
      const node = nodeAt(pointOf(event));
      if (pressed) select(pressed);
      else if (node >= 0) selectNode(node, false);
      else select(root, { move: false });
    };
    frame.onpointercancel = (event) => pointers.delete(event.pointerId);
    frame.onpointerleave = () => (tip.hidden = true);
    frame.addEventListener("wheel", (event) => {
      if (event.deltaY > 0 && zoom() <= 1) return; // the page scrolls on
      event.preventDefault();
      nudge(Math.max(Math.exp(-event.deltaY * (event.deltaMode ? 0.06 : event.ctrlKey ? 0.01 : 0.002)), 1 / zoom()), pointOf(event));
    }, { passive: false });
    const shifts = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };
    const buttons = { "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "zoom-all" };
    frame.onkeydown = (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in shifts || event.key in buttons)) return;
      event.preventDefault();
      event.key in shifts ? nudge(1, undefined, shifts[event.key]) : byId(buttons[event.key]).click();
    };
    byId("zoom-in").onclick = () => nudge(1.7);
    byId("zoom-out").onclick = () => nudge(1 / 1.7);
    byId("zoom-all").onclick = () => select(root);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  }

  function resize() {
    // A frame that is hidden, as in a notebook's closed tab, has no size.
    if (!frame.clientWidth || !frame.clientHeight || (frame.clientWidth === width && frame.clientHeight === height)) return;
    const before = zoom();
    [width, height] = [frame.clientWidth, frame.clientHeight];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    whole = viewOf(boxOf(everyNode, 0), nodeCount > 3000 ? 0.95 : 0.86);
    view.scale = whole.scale * before;
    draw();
  }

  selection.listeners.push((move) => {
    const { cluster, node } = selection;
    regroup();
    redraw();
    if (!move) return;
    if (node >= 0) flyTo({ x: xs[node], y: ys[node], scale: Math.max(whole.scale * Math.sqrt(nodeCount / 80), view.scale) });
    else flyTo(cluster.members?.length ? viewOf(boxOf(cluster.members, 0.02), 0.78) : whole);
  });
  regroup();
  resize();
  listen();
  new ResizeObserver(resize).observe(frame);
}
