// What the theme lacks on a small screen, and search results that land on their section.

// A line may break before a relation, or at a wide space, unless that lies within brackets.
function piecesOf(tex) {
  const tokens = /\\(?:left|right|begin|end)\b|\\[a-zA-Z]+|\\.|[{}()[\]=]/g;
  const breaks = /^(=|\\(le|ge|approx|sim|qquad|quad))$/;
  const pieces = [];
  let depth = 0, start = 0, hasRelation = false;
  for (const { 0: token, index } of tex.matchAll(tokens)) {
    if (/^(\\left|\\begin|\\\{|[{([])$/.test(token)) depth++;
    if (/^(\\right|\\end|\\\}|[})\]])$/.test(token)) depth--;
    if (depth === 0 && breaks.test(token)) {
      const isSpace = token.endsWith("quad");
      // A short left side stays with its first relation.
      if (isSpace || hasRelation || index - start > 28) {
        pieces.push(tex.slice(start, index));
        start = index;
      }
      hasRelation = !isSpace;
    }
  }
  return [...pieces, tex.slice(start)];
}

function letEquationsWrap() {
  for (const box of document.querySelectorAll("div.math")) {
    const source = box.lastChild;
    const tex = source.textContent.trim().slice(2, -2).replace(/\\(begin|end)\{split\}/g, "");
    const line = document.createElement("div");
    line.className = "equation";
    // Formulas that stand side by side part before either breaks.
    for (const piece of piecesOf(tex)) {
      const isNew = !line.lastChild || /^\\q?quad/.test(piece);
      const formula = isNew ? line.appendChild(document.createElement("div")) : line.lastChild;
      const span = formula.appendChild(document.createElement("span"));
      span.textContent = `\\(\\displaystyle ${isNew ? "" : "{}"}${piece.replace(/^\\q?quad/, "")}\\)`;
    }
    source.replaceWith(line);
  }
}

const SMALLEST_EQUATION = 0.72;

function fitAndMark() {
  for (const line of document.querySelectorAll(".equation")) {
    line.style.fontSize = "";
    const widest = Math.max(...[...line.querySelectorAll(":scope > div > span")].map((piece) => piece.offsetWidth));
    const share = (line.clientWidth - 8) / widest;
    if (line.clientWidth && share < 1) line.style.fontSize = `${Math.max(share, SMALLEST_EQUATION)}em`;
  }
  for (const box of document.querySelectorAll("article :is(.equation, pre, .pst-scrollable-table-container)")) {
    const scrolls = box.scrollWidth > box.clientWidth + 1;
    let hint = box.previousElementSibling;
    if (!hint?.classList.contains("scroll-hint")) {
      if (!scrolls) continue;
      hint = document.createElement("div");
      hint.className = "scroll-hint";
      hint.textContent = "Scroll sideways for more →";
      box.before(hint);
    }
    hint.hidden = !scrolls;
  }
}

function letFiguresGrow() {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.className = "enlarged";
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("keydown", (event) => event.key === "Escape" && dialog.close());
  for (const image of document.querySelectorAll("article figure img, article .animation img")) {
    const enlarge = () => {
      dialog.replaceChildren(Object.assign(new Image(), { src: image.src, alt: image.alt }));
      dialog.showModal();
    };
    image.tabIndex = 0;
    image.addEventListener("click", enlarge);
    image.addEventListener("keydown", (event) => event.key === "Enter" && enlarge());
  }
}

function summariseBySection(html, terms, anchor) {
  const page = new DOMParser().parseFromString(html, "text/html");
  page.querySelectorAll(".headerlink, script, style, .citable, .chapter-links, .cell_input, div.math, .footnote-reference")
    .forEach((node) => node.remove());
  for (const math of page.querySelectorAll("span.math")) {
    const tex = math.textContent.slice(2, -2);
    math.textContent = /[\\_^{]/.test(tex) ? "…" : tex;
  }
  page.querySelectorAll("dt, td, th").forEach((cell) => cell.append(cell.matches("dt") ? ": " : " "));
  const ownText = (section) => [...section.children].filter((child) => !child.matches("section"))
    .map((child) => child.textContent).join(" ").replace(/\s+/g, " ");
  const countsIn = (text) => [...terms].map((term) => text.toLowerCase().split(term).length - 1);
  const worth = (section) => countsIn(ownText(section)).reduce((sum, n) => sum + (n && 100 + n), 0);
  const named = anchor && page.getElementById(anchor.slice(1));
  // A term of the glossary, or an entry of the API, is explained by the definition that follows it.
  const best = named ? page.querySelector(`dt#${CSS.escape(named.id)} ~ dd`) ?? named.closest("section")
    : [...page.querySelectorAll("article section[id]")].sort((a, b) => worth(b) - worth(a))[0];
  const summary = document.createElement("p");
  summary.className = "context";
  if (!best) return summary;
  const text = ownText(best);
  const first = Math.min(...[...terms].map((term) => text.toLowerCase().indexOf(term)).filter((i) => i >= 0));
  const start = first > 100 && first < Infinity ? text.indexOf(" ", first - 100) : 0;
  summary.textContent = (start ? "…" : "") + text.slice(start, start + 240) + (text.length > start + 240 ? "…" : "");
  // Sphinx attaches the summary to its result once this returns.
  if (!named) queueMicrotask(() => {
    const link = summary.parentElement.querySelector("a");
    const heading = best.querySelector("h1, h2, h3, h4");
    link.hash = best.id;
    if (!heading.matches("h1")) link.append(` > ${heading.textContent}`);
  });
  return summary;
}

// A citation names the chapter that had the figure then. The gallery says where it is now.
function followMovedFigure() {
  const slug = location.hash.slice(1);
  if (/^(fig|tab)-/.test(slug) && !document.getElementById(slug) && !document.querySelector(".gallery"))
    location.replace(`gallery.html#${slug}`);
}

// The first change of state comes before MathJax starts.
document.addEventListener("readystatechange", letEquationsWrap, { once: true });
document.addEventListener("DOMContentLoaded", () => {
  followMovedFigure();
  letFiguresGrow();
  if (typeof Search !== "undefined") Search.makeSearchSummary = summariseBySection;
  for (const link of document.querySelectorAll("a.permalink")) link.textContent = link.href;
  // The drawers of the contents stay open over the place that was chosen.
  for (const drawer of document.querySelectorAll("dialog[id$=sidebar-modal]"))
    drawer.addEventListener("click", (event) => event.target.closest("a[href]") && drawer.close());
});
addEventListener("load", async () => {
  await window.MathJax?.startup?.promise;
  await document.fonts.ready;
  fitAndMark();
  addEventListener("resize", fitAndMark);
  document.addEventListener("toggle", fitAndMark, true);
  document.documentElement.dataset.fitted = "";
});
