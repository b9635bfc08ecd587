// Draws each figure with plotly.js, in the colours of the current theme.
"use strict";

const AXIS = {
  gridcolor: "--faint",
  linecolor: "--line",
  tickcolor: "--line",
  ticks: "",
  zeroline: false,
  automargin: true,
  title: { standoff: 8 },
};
const LAYOUT = {
  paper_bgcolor: "--card",
  plot_bgcolor: "--card",
  font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: "--muted" },
  margin: { l: 4, r: 8, t: 8, b: 4 },
  showlegend: false,
  legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
  hovermode: "closest",
  hoverlabel: { align: "left", bgcolor: "--card", bordercolor: "--neutral", font: { color: "--ink", size: 12 } },
  modebar: { bgcolor: "--card", color: "--neutral", activecolor: "--ink" },
  xaxis: AXIS,
  yaxis: AXIS,
};
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "resetScale2d"]],
  typesetMath: false, // A name can hold dollar signs.
};

// Only an element can resolve light-dark() to one colour.
function colour(variable) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(${variable})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

function themed(json, palette) {
  const resolve = (value) => {
    if (Array.isArray(value)) return value.map(resolve);
    return String(value).startsWith("--") ? (palette[value] ??= colour(value)) : value;
  };
  return JSON.parse(json, (key, value) => (/color(scale)?$/.test(key) ? resolve(value) : value));
}

async function drawAll() {
  const palette = {};
  const template = { layout: themed(JSON.stringify(LAYOUT), palette) };
  document.body.ariaBusy = "true";
  for (const figure of document.querySelectorAll("figure")) {
    const { data, layout } = themed(figure.querySelector("script").textContent, palette);
    await Plotly.react(figure.querySelector(".chart"), data, { ...layout, template }, CONFIG);
    await new Promise((resume) => setTimeout(resume)); // Lets the reader scroll between figures.
  }
  document.body.ariaBusy = null;
}

let drawing = drawAll();
document.addEventListener("themechange", () => (drawing = drawing.then(drawAll)));
