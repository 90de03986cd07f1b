// The body of a function of `root` and `data`; see viewer.py. Names from the data reach the
// page only as text nodes.
const find = (selector) => root.querySelector(selector);
const control = (name) => find(`[name=${name}]`);
const canvas = find(".map");
const step = data.step, [SOUTH, WEST] = data.corner;
const HALF_SPAN = data.columns * step / 2, MIDDLE = WEST + HALF_SPAN;
const PFT_COLOURS = ["#1b7837", "#00441b", "#a6d96a", "#0072b2", "#56b4e9", "#d55e00", "#e69f00",
  "#8c510a", "#762a83", "#cc79a7", "#9e9ac8", "#80cdc1", "#b8a000", "#b2182b"];
const colourOf = (pft) => PFT_COLOURS[pft % PFT_COLOURS.length];
const shown = (value) => Number.isFinite(value) ? String(Number(value.toPrecision(3))) : "none";
const withUnits = (value, units) => `${shown(value)} ${units}`.trim();

// Columns of numbers, by position among the mapped cells.

let codes, positions, cells, shares;

async function unpack() {
  const deflated = Uint8Array.from(atob(data.packed), (letter) => letter.charCodeAt(0));
  const stream = new Response(deflated).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  codes = new Uint16Array(bytes.length / 2);
  for (let i = 0, code = 0; i < codes.length; i++) {
    const folded = bytes[i] | (bytes[codes.length + i] << 8);
    codes[i] = code = (code + ((folded >>> 1) ^ -(folded & 1))) & 0xffff;
  }
  cells = [];
  positions = Int32Array.from(column(data.mapped), (is, cell) => is ? cells.push(cell) - 1 : -1);
  shares = data.pfts.map((pft) => column(pft.share));
}

function column(packed) {
  return packed.values ??= Float64Array.from(
    codes.subarray(packed.start, packed.start + packed.count),
    (code) => code ? (code + packed.base) * packed.step : NaN);
}

// A PFT's parameters are packed only for the cells where it grows.
function pftColumn(packed, pft) {
  let next = 0;
  return packed.spread ??= shares[pft].map((share) => share > 0 ? column(packed)[next++] : NaN);
}

function component(trait, pft, at) {
  const mean = pftColumn(trait.parts[pft].mean, pft)[at];
  const sd = Math.max(pftColumn(trait.parts[pft].sd, pft)[at], trait.parts[pft].sd.step / 2);
  const natural = trait.log ? Math.exp : (value) => value;
  return {
    pft,
    share: shares[pft][at],
    mean: trait.log ? Math.exp(mean + sd * sd / 2) : mean,
    quantile: (z) => natural(mean + z * sd),
    density(x) {
      if (trait.log && x <= 0) return 0;
      const z = ((trait.log ? Math.log(x) : x) - mean) / sd;
      return Math.exp(-z * z / 2) / (sd * Math.sqrt(2 * Math.PI) * (trait.log ? x : 1));
    },
  };
}

// The projection, from the table of its parallels.

function interpolate(value, from, to) {
  const above = Math.max(1, from.findIndex((known) => known >= value));
  const part = (value - from[above - 1]) / (from[above] - from[above - 1]);
  return to[above - 1] + part * (to[above] - to[above - 1]);
}

const { lat: LATS, y: YS, halfWidth: HALF_WIDTHS } = data.parallels;
const TOP = YS.at(-1), BOTTOM = interpolate(data.south, LATS, YS);
const RIGHT = Math.max(...HALF_WIDTHS, 0.8 * (TOP - BOTTOM));
const view = { x: 0, y: (TOP + BOTTOM) / 2, zoom: 1 };
canvas.width = 1440;
canvas.height = Math.round(canvas.width * (TOP - BOTTOM) / (2 * RIGHT));
const scale = () => view.zoom * canvas.width / (2 * RIGHT);
const mapX = (pixel) => view.x + (pixel - canvas.width / 2) / scale();
const mapY = (pixel) => view.y - (pixel - canvas.height / 2) / scale();

function parallelAt(y) {
  if (y < BOTTOM || y > TOP) return null;
  return { lat: interpolate(y, YS, LATS), halfWidth: interpolate(y, YS, HALF_WIDTHS) };
}

function project(lat, lon) {
  return [interpolate(lat, LATS, HALF_WIDTHS) * (lon - MIDDLE) / HALF_SPAN, interpolate(lat, LATS, YS)];
}

function pixelOf(lat, lon) {
  const [x, y] = project(lat, lon);
  return [canvas.width / 2 + (x - view.x) * scale(), canvas.height / 2 - (y - view.y) * scale()];
}

// The cell at a place; -1 outside a regional map.
function cellAt(lat, lon) {
  const row = Math.floor((Math.min(lat, 89.999) - SOUTH) / step);
  const across = Math.floor((lon - WEST + 720) % 360 / step);
  return row < 0 || row >= data.rows || across >= data.columns ? -1 : row * data.columns + across;
}

const centreOf = (cell) => [
  SOUTH + (Math.floor(cell / data.columns) + 0.5) * step, WEST + (cell % data.columns + 0.5) * step];

// The map.

let layers = [], chosen = 0;
const traitNow = () => data.traits.find((trait) => trait.name === control("trait").value);
const layerNow = () => layers[control("layer").selectedIndex];

function listLayers() {
  const name = control("trait").value, trait = traitNow(), before = layerNow()?.label;
  const stored = (owner) => data.layers.filter((layer) => layer.trait === owner)
    .map((layer) => ({ ...layer, read: () => column(layer.values) }));
  layers = [...stored(name), ...stored("")];
  data.pfts.forEach((pft, index) => {
    if (!trait.parts[index].mean.count) return;
    let means;
    const read = () => means ??= shares[index].map((_, at) => component(trait, index, at).mean);
    layers.push({ name: `pft-${index + 1}`, label: `mean of ${pft.name}`, units: trait.units,
      palette: "viridis", read });
  });
  control("layer").replaceChildren(...layers.map((layer) => new Option(layer.label, layer.name)));
  control("layer").selectedIndex = Math.max(0, layers.findIndex((layer) => layer.label === before));
}

function centralRange(values) {
  const sorted = values.filter(Number.isFinite).sort();
  return [0.01, 0.99].map((level) => sorted[Math.floor(level * sorted.length)]);
}

function drawMap() {
  const layer = layerNow(), values = layer.read(), palette = data.palettes[layer.palette];
  const [low, high] = layer.limits ??= centralRange(values);
  const pen = canvas.getContext("2d"), image = pen.createImageData(canvas.width, canvas.height);
  const sea = [1, 3, 5].map((at) => parseInt(data.sea.slice(at, at + 2), 16));
  const absent = [212, 216, 213], coast = [70, 80, 75], last = palette.length - 1;
  const [land, faded, hatched] = [data.land, data.faded, traitNow().hatched].map(column);
  const doubts = control("doubts").checked, above = new Int8Array(canvas.width).fill(-1);
  for (let row = 0; row < canvas.height; row++) {
    const parallel = parallelAt(mapY(row + 0.5));
    for (let across = 0; parallel && across < canvas.width; across++) {
      const east = mapX(across + 0.5) / parallel.halfWidth;
      const cell = Math.abs(east) < 1 ? cellAt(parallel.lat, MIDDLE + HALF_SPAN * east) : -1;
      // 1 minus this pixel's 0 or 1 is its opposite: land beside sea is coast.
      const shore = above[across] === 1 - land[cell] || above[across - 1] === 1 - land[cell];
      above[across] = land[cell] ?? -1;
      if (cell < 0) continue;
      const at = positions[cell];
      const shade = Math.round(last * (values[at] - low) / (high - low || 1));
      const colour = shore ? coast : at < 0 ? (land[cell] ? absent : sea) :
        palette[Math.max(0, Math.min(last, shade))] ?? absent;
      const marked = doubts && !shore && at >= 0, pale = marked && faded[at] ? 0.55 : 0;
      const dark = marked && hatched[at] && (row + across) % 8 < 2 ? 0.35 : 1;
      const pixel = 4 * (row * canvas.width + across);
      for (let channel = 0; channel < 3; channel++) {
        image.data[pixel + channel] = dark * (colour[channel] + pale * (255 - colour[channel]));
      }
      image.data[pixel + 3] = 255;
    }
  }
  pen.putImageData(image, 0, 0);
  if (control("sites").checked) {
    column(traitNow().records).forEach((count, at) => count > 0 && mark(pen, cells[at], 2.5, true));
  }
  mark(pen, chosen, 9, false);
  find(".ramp").style.background =
    `linear-gradient(to right, ${palette.map((colour) => `rgb(${colour})`)})`;
  find(".low").textContent = shown(low);
  find(".high").textContent = withUnits(high, layer.units);
}

function mark(pen, cell, radius, filled) {
  pen.beginPath();
  pen.arc(...pixelOf(...centreOf(cell)), radius, 0, 2 * Math.PI);
  Object.assign(pen, { strokeStyle: "white", lineWidth: filled ? 2 : 6 }).stroke();
  if (filled) pen.fill();
  else Object.assign(pen, { strokeStyle: "black", lineWidth: 2.5 }).stroke();
}

// The chosen cell.

const placeOf = (cell) => centreOf(cell).map((x) => Number((x > 180 ? x - 360 : x).toFixed(3)));

function describeCell() {
  const at = positions[chosen], trait = traitNow(), layer = layerNow();
  const [lat, lon] = placeOf(chosen);
  const place = `${Math.abs(lat)}° ${lat < 0 ? "S" : "N"}, ${Math.abs(lon)}° ${lon < 0 ? "W" : "E"}`;
  const listed = layers.filter((some, index) => index < 2 || some === layer);
  find(".summary").textContent = `${place}: ` + (at < 0 ? "no mapped vegetation." :
    listed.map((some) => `${some.label} ${withUnits(some.read()[at], some.units)}`).join("; ") + ".");
  const parts = at < 0 ? [] : data.pfts.map((_, pft) => component(trait, pft, at))
    .filter((part) => part.share > 0).sort((one, other) => other.share - one.share);
  find(".cell").style.display = parts.length ? "" : "none";
  find("tbody").replaceChildren(...parts.map(tableRow));
  if (parts.length) drawDensity(parts, trait);
  const count = parts.length ? column(trait.records)[at] : 0, species = data.species[chosen];
  find(".records").textContent = !count ? "" : `Records of this trait in the cell: ${count}.` +
    (species ? ` Species recorded here include ${species}.` : "");
}

function tableRow(part) {
  const row = document.createElement("tr"), swatch = document.createElement("span");
  swatch.className = "swatch";
  swatch.style.background = colourOf(part.pft);
  row.insertCell().append(swatch, data.pfts[part.pft].name);
  const range = `${shown(part.quantile(-1.96))} to ${shown(part.quantile(1.96))}`;
  for (const text of [`${shown(100 * part.share)}%`, shown(part.mean), range]) {
    Object.assign(row.insertCell(), { className: "number", textContent: text });
  }
  return row;
}

function drawDensity(parts, trait) {
  const plot = find(".density"), pen = plot.getContext("2d"), floor = plot.height - 80, edge = 24;
  const main = parts.filter((part) => part.share >= parts[0].share / 10);
  const low = trait.log ? 0 : Math.min(...main.map((part) => part.quantile(-3)));
  const high = Math.max(...main.map((part) => part.quantile(trait.log ? 2.4 : 3)));
  const xs = Array.from({ length: 300 }, (_, i) => low + (high - low) * i / 299);
  const curves = parts.map((part) => xs.map((x) => part.share * part.density(x)));
  const total = xs.map((_, i) => curves.reduce((sum, curve) => sum + curve[i], 0));
  const peak = Math.max(...total);
  const across = (x) => edge + (plot.width - 2 * edge) * (x - low) / (high - low);
  const trace = (curve, colour, fill) => {
    pen.beginPath();
    curve.forEach((value, i) => pen.lineTo(across(xs[i]), floor - (floor - 12) * value / peak));
    Object.assign(pen, { strokeStyle: colour, fillStyle: fill, lineWidth: 3 }).stroke();
    [high, low].forEach((x) => pen.lineTo(across(x), floor));
    pen.fill();
  };
  pen.clearRect(0, 0, plot.width, plot.height);
  trace(total, "#1d2622", "#0000");
  curves.forEach((curve, i) => trace(curve, colourOf(parts[i].pft), `${colourOf(parts[i].pft)}30`));
  Object.assign(pen, { fillStyle: "#59655e", font: "24px system-ui, sans-serif", textAlign: "center" });
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const tick = [5, 2, 1].find((digit) => digit * power <= (high - low) / 4) * power;
  for (let i = Math.ceil(low / tick); i * tick <= high; i++) {
    pen.fillRect(across(i * tick) - 1, floor, 2, 8);
    pen.fillText(shown(i * tick), across(i * tick), floor + 34);
  }
  pen.fillRect(edge, floor, plot.width - 2 * edge, 2);
  const label = trait.title + (trait.units && ` (${trait.units})`);
  pen.fillText(label, plot.width / 2, floor + 70, plot.width);
  pen.textAlign = "right";
  pen.fillText("black: all plants", plot.width - edge, 28);
}

// Controls.

function refresh() {
  drawMap();
  describeCell();
}

function choose(cell) {
  chosen = cell;
  [control("lat").value, control("lon").value] = placeOf(cell);
  refresh();
}

function look(x, y, zoom) {
  const within = (value, middle, half) => Math.max(middle - half, Math.min(middle + half, value));
  view.zoom = Math.max(1, Math.min(32, zoom));
  view.x = within(x, 0, RIGHT * (1 - 1 / view.zoom));
  view.y = within(y, (TOP + BOTTOM) / 2, (TOP - BOTTOM) / 2 * (1 - 1 / view.zoom));
  drawMap();
}

function listen() {
  const magnified = () => canvas.width / canvas.getBoundingClientRect().width;
  const zoom = (factor) => look(...project(...centreOf(chosen)), view.zoom * factor);
  let grip = null, dragged = false;
  canvas.onpointerdown = (event) => [grip, dragged] = [{ event, ...view }, false];
  canvas.onpointerup = canvas.onpointerleave = () => grip = null;
  canvas.onpointermove = (event) => {
    if (!grip || view.zoom === 1) return;
    const dx = event.clientX - grip.event.clientX, dy = event.clientY - grip.event.clientY;
    dragged ||= Math.hypot(dx, dy) > 4;
    const unit = magnified() / scale();
    if (dragged) look(grip.x - dx * unit, grip.y + dy * unit, view.zoom);
  };
  canvas.onclick = (event) => {
    const box = canvas.getBoundingClientRect();
    const parallel = parallelAt(mapY((event.clientY - box.top) * magnified()));
    const east = parallel && mapX((event.clientX - box.left) * magnified()) / parallel.halfWidth;
    if (!dragged && parallel && Math.abs(east) < 1) {
      choose(cellAt(parallel.lat, MIDDLE + HALF_SPAN * east));
    }
  };
  control("lat").onchange = control("lon").onchange = () => {
    const boxes = [control("lat"), control("lon")];
    if (!boxes.every((box) => box.value && box.reportValidity())) return;
    const cell = cellAt(...boxes.map((box) => box.valueAsNumber));
    if (cell < 0) return find(".summary").textContent = "That place lies outside the map.";
    chosen = cell;
    refresh();
  };
  control("in").onclick = () => zoom(2);
  control("out").onclick = () => zoom(0.5);
  control("trait").onchange = () => { listLayers(); refresh(); };
  control("layer").onchange = control("sites").onchange = control("doubts").onchange = refresh;
}

unpack().then(() => {
  control("trait").replaceChildren(...data.traits.map(({ title, name }) => new Option(title, name)));
  listLayers();
  listen();
  const records = column(data.traits[0].records);
  const bestSampled = records.reduce((best, count, at) => count > records[best] ? at : best,
    cells.length >> 1);
  choose(cells[bestSampled] ?? 0);
  root.dispatchEvent(new Event("viewer-ready", { bubbles: true }));
});
