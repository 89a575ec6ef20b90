// Nodes, numbers, links, and the loading of pieces. All the page's scripts are joined into one.

/**
 * Makes an element. Strings become text nodes, never markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string>} attributes A string is the class.
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  if (typeof attributes !== 'string') {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  } else if (attributes) {
    element.className = attributes;
  }
  append(element, children);
  return element;
}

/** @param {Element} parent @param {Child} child */
function append(parent, child) {
  if (Array.isArray(child)) child.forEach((each) => append(parent, each));
  else if (child) parent.append(child);
}

/** @param {string} label @param {() => void} action @param {Child} [more] */
function button(label, action, more) {
  const element = h('button', '', label, more);
  element.addEventListener('click', action);
  return element;
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

const grouped = new Intl.NumberFormat('en').format;
const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 }).format;

/** @param {number} count @param {string} one @param {string} [many] */
function counted(count, one, many = `${one}s`) {
  return `${grouped(count)} ${count === 1 ? one : many}`;
}

/** Shows 0% and 100% only where that is exact. @param {number} part @param {number} whole */
function percent(part, whole) {
  if (part === 0) return '0%';
  if (part >= whole) return '100%';
  const value = (100 * part) / whole;
  return value < 0.05 ? '<0.1%' : `${Math.min(value, 99.9).toFixed(1)}%`;
}

/** @param {[kind: string, size: number][]} parts @param {number} whole */
function bar(parts, whole) {
  const fills = parts.filter(([, size]) => size > 0).map(([kind, size]) => {
    const fill = h('span', kind);
    fill.style.width = `${(100 * size) / whole}%`;
    return fill;
  });
  return h('span', { 'class': 'bar', 'aria-hidden': 'true' }, fills);
}

/** @param {Work} work */
function allWork(work) {
  return work.user + work.kernel + work.interrupt;
}

/** @param {Work} work @param {number} whole */
function workBar(work, whole) {
  return bar([['user', work.user], ['kernel', work.kernel], ['interrupt', work.interrupt]], whole);
}

/** @param {string} path @param {number | null} [line] */
function sourceLink(path, line) {
  if (path === '') return '#source';
  return `#source/${path.split('/').map(encodeURIComponent).join('/')}${line ? `:${line}` : ''}`;
}

/** @param {string} title @param {Child} aside @param {...Child} content */
function panel(title, aside, ...content) {
  return h('section', 'panel', h('header', '', h('h2', '', title), h('span', 'aside', aside)), content);
}

/** @type {Map<string, Promise<unknown>>} */
const pieces = new Map();
/** @type {Map<string, (content: unknown) => void>} */
const awaitedPieces = new Map();

/** Each piece calls this. @param {string} name @param {string} packed JSON, deflated, in base 64. */
function ringcovLoaded(name, packed) {
  const letters = atob(packed);
  const bytes = new Uint8Array(letters.length).map((_, at) => letters.charCodeAt(at));
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream('deflate'));
  awaitedPieces.get(name)?.(new Response(json).json());
}

/** @template Piece @param {string} name @returns {Promise<Piece>} */
function load(name) {
  const piece = pieces.get(name) ?? new Promise((resolve, reject) => {
    const script = h('script', { src: `ringcov-report/${name}.js` });
    awaitedPieces.set(name, resolve);
    script.onload = script.onerror = () => {
      // No effect if the piece has called back.
      reject(new Error(`ringcov-report/${name}.js is missing or damaged. Keep that folder beside this page.`));
      awaitedPieces.delete(name);
      script.remove();
    };
    document.head.append(script);
  });
  if (!/^(?:file|listing)-/.test(name)) pieces.set(name, piece);
  return /** @type {Promise<Piece>} */ (piece);
}

/** @type {IndexPiece} */
let index;
