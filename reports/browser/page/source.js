// One source file: its lines with their counts, a list of its functions, and a strip that shows all of it.
//
// Every line is in the page, so that the browser's own search works. Lines have one height and come in
// chunks that are laid out only when seen, so a file of 20,000 lines still opens at once.

const LINE_HEIGHT = 20;
const CHUNK_LINES = 100;
const MARKS = { hit: '✓', partial: '◐', missed: '✗', gained: '+', lost: '−' };

/**
 * @typedef {object} Line
 * @property {number} count
 * @property {'hit' | 'partial' | 'missed'} state
 * @property {[taken: number, notTaken: number][]} jumps
 * @property {boolean} isPatched
 * @property {'gained' | 'lost' | false} change In a comparison, if only one side ran it.
 */

/** The lines that have code, in order. @param {SourcePiece} piece */
function linesOf(piece) {
  /** @type {Map<number, Line>} */
  const lines = new Map();
  const patched = new Set(piece.patched);
  const before = piece.before && new Set(piece.before);
  for (const [number, count] of piece.lines) {
    const change = before !== null && before.has(number) !== count > 0 && (count ? 'gained' : 'lost');
    lines.set(number, { count, state: count ? 'hit' : 'missed', jumps: [], isPatched: patched.has(number), change });
  }
  for (const [number, taken, notTaken] of piece.branches) {
    const line = lines.get(number);
    line?.jumps.push([taken, notTaken]);
    if (line?.count && !(taken && notTaken)) line.state = 'partial';
  }
  return lines;
}

/** @param {string} path @param {number} number @param {Line | undefined} line @param {Child} code */
function lineRow(path, number, line, code) {
  const link = h('a', { class: 'number', href: sourceLink(path, number), tabindex: '-1' }, String(number));
  if (!line) return h('div', 'line', link, h('code', '', code));
  const ways = line.jumps.flat();
  return h('div', `line ${line.state} ${line.change || ''}`,
    link,
    h('span', 'count', line.isPatched && '† ', line.count < 1e7 ? grouped(line.count) : compact(line.count)),
    h('span', 'ways', ways.length > 0 && `${ways.filter(Boolean).length}/${ways.length}`),
    h('span', { 'class': 'mark', 'role': 'img', 'aria-label': line.change || line.state }, MARKS[line.change || line.state]),
    h('code', '', code));
}

/** What is known of the current line. @param {number} number @param {Line | undefined} line */
function lineDetails(number, line) {
  const title = h('strong', '', `Line ${number}`);
  if (!line) return [title, h('span', '', 'has no code')];
  const jumps = line.count === 0 ? [] : line.jumps.map(([taken, notTaken]) =>
    h('span', taken && notTaken ? 'chip' : 'chip partial', `jump taken ${grouped(taken)}, not taken ${grouped(notTaken)}`));
  const patched = line.isPatched ? [h('span', 'chip', '† patched at run time')] : [];
  const side = line.change ? [h('span', 'chip', `only in ${index.comparison?.names[line.change === 'lost' ? 0 : 1]}`)] : [];
  const ran = h('span', '', line.count ? `ran ${counted(line.count, 'time')}` : 'never ran');
  return [title, ran, ...side, ...patched, ...jumps.slice(0, 4)];
}

/**
 * The first line of each stretch of `wanted` lines. Lines without code do not end a stretch.
 * @param {Map<number, Line>} lines @param {(line: Line) => unknown} wanted Tells kinds of stretch apart.
 */
function stretchStarts(lines, wanted) {
  return [...lines].filter(([, line], at, all) => wanted(line) && (at === 0 || wanted(all[at - 1][1]) !== wanted(line)))
    .map(([number]) => number);
}

/** @param {Map<number, Line>} lines @param {number} length @param {HTMLElement} pane */
function overviewStrip(lines, length, pane) {
  const thumb = h('span', 'thumb');
  const strip = h('div', { 'class': 'strip', 'aria-hidden': 'true' });
  // At most one mark for each state in each of this many slots. Each state has its own side.
  const slots = Math.min(length, 400);
  const seen = new Set();
  for (const [number, { state }] of lines) {
    const slot = Math.floor(((number - 1) * slots) / length);
    if (number > length || seen.has(`${state}${slot}`)) continue;
    seen.add(`${state}${slot}`);
    const mark = strip.appendChild(h('span', state));
    Object.assign(mark.style, { top: `${(100 * slot) / slots}%`, height: `${100 / slots}%` });
  }
  strip.append(thumb);
  strip.style.maxHeight = `${length * LINE_HEIGHT}px`;
  const follow = () => {
    thumb.style.top = `${(100 * pane.scrollTop) / pane.scrollHeight}%`;
    thumb.style.height = `${(100 * pane.clientHeight) / pane.scrollHeight}%`;
  };
  pane.addEventListener('scroll', follow);
  new ResizeObserver(follow).observe(pane);
  strip.onpointerdown = strip.onpointermove = (event) => {
    if (event.buttons !== 1) return;
    const { top, height } = strip.getBoundingClientRect();
    pane.scrollTop = ((event.clientY - top) / height) * pane.scrollHeight - pane.clientHeight / 2;
  };
  return strip;
}

/** @param {string} path @param {SourcePiece} piece */
function outline(path, piece) {
  const links = piece.functions.map(([line, name, count, isHit]) =>
    h('a', { class: isHit ? 'hit' : 'missed', href: sourceLink(path, line), title: name },
      h('span', 'mark', MARKS[isHit ? 'hit' : 'missed']),
      h('span', 'name', name),
      isHit === 1 && h('span', 'count', compact(count))));
  return links.length > 0 && h('nav', { 'class': 'outline', 'aria-label': 'Functions' }, h('h2', '', 'Functions'), links);
}

/** @param {HTMLElement} list @param {number} position Of the function that the current line lies in. */
function followInOutline(list, position) {
  list.querySelectorAll('a').forEach((link, each) => link.classList.toggle('current', each === position));
  list.querySelector('.current')?.scrollIntoView({ block: 'nearest' });
}

/**
 * The rows by line number: all of the text's, and beyond it those that have code.
 * @param {string} path @param {Map<number, Line>} lines @param {Child[][]} code
 */
function lineRows(path, lines, code) {
  const numbers = [...code.keys()].map((at) => at + 1).concat([...lines.keys()].filter((number) => number > code.length));
  return new Map(numbers.map((number) => [number, lineRow(path, number, lines.get(number), code[number - 1])]));
}

/** @param {HTMLElement[]} rows @param {string} text */
function codePane(rows, text) {
  const sheet = h('div', 'sheet');
  for (let first = 0; first < rows.length; first += CHUNK_LINES) {
    const chunk = sheet.appendChild(h('div', 'chunk', rows.slice(first, first + CHUNK_LINES)));
    chunk.style.height = `${chunk.childElementCount * LINE_HEIGHT}px`;
  }
  /** @param {string} line */
  const columns = (line) => line.split('\t').reduce((at, part) => at - (at % 8) + 8 + part.length, -8);
  sheet.style.setProperty('--columns', String(text.split('\n').reduce((most, line) => Math.max(most, columns(line)), 0)));
  return h('div', { 'class': 'pane', 'tabindex': '0', 'role': 'region', 'aria-label': 'Source' }, sheet);
}

/** @param {TreeNode} node @returns {Promise<View>} */
async function sourceView(node) {
  /** @type {SourcePiece} */
  const piece = await load(`file-${node.file}`);
  const text = (piece.text ?? '').replace(/\r\n?/g, '\n');
  const [lines, code] = [linesOf(piece), highlight(text, piece.path)];
  const rows = lineRows(node.path, lines, code);
  const pane = codePane([...rows.values()], text);
  const details = h('footer', { 'class': 'details', 'aria-live': 'polite' }, h('span', 'faint', piece.path));
  const functions = outline(node.path, piece);
  const drawer = h('div', { class: 'drawer', hidden: '' });
  let current = 0;

  const fillDrawer = async () => {
    if (drawer.hidden) return;
    /** @type {Record<number, LineDetails>} */
    const all = piece.hasDetails ? await load(`lines-${node.file}`) : {};
    drawer.replaceChildren(...drawerContent(all[current], `${piece.path}:${current}`));
  };

  /** @param {number} number */
  const select = (number) => {
    rows.get(current)?.classList.remove('current');
    current = number;
    rows.get(number)?.classList.add('current');
    details.replaceChildren(...lineDetails(number, lines.get(number)));
    if (functions) followInOutline(functions, piece.functions.findLastIndex(([line]) => line <= number));
    fillDrawer().catch((error) => drawer.replaceChildren(h('p', 'notice', String(error))));
    history.replaceState(null, '', sourceLink(node.path, number));
    const top = [...rows.keys()].findIndex((each) => each >= number) * LINE_HEIGHT;
    if (top < pane.scrollTop || top > pane.scrollTop + pane.clientHeight - LINE_HEIGHT) {
      pane.scrollTop = top - pane.clientHeight / 4;
    }
  };
  /** Goes round at the ends. @param {number[]} stops @param {boolean} isForward */
  const step = (stops, isForward) => () => {
    const next = isForward
      ? stops.find((number) => number > current) ?? stops.at(0)
      : stops.findLast((number) => number < current) ?? stops.at(-1);
    if (next) select(next);
  };
  const misses = stretchStarts(lines, (line) => line.state !== 'hit' && line.state);
  const hits = stretchStarts(lines, (line) => line.count > 0);
  const changes = stretchStarts(lines, (line) => line.change);
  /** @type {Record<string, () => void>} */
  const keys = { ...upKey(node), n: step(misses, true), p: step(misses, false), j: step(hits, true), k: step(hits, false) };
  keys.d = step(changes, true);
  /** @param {boolean} isOpen */
  const setDrawer = (isOpen) => {
    drawer.hidden = !isOpen;
    for (const key of ['ArrowUp', 'ArrowDown']) {
      if (isOpen) keys[key] = step([...lines.keys()], key === 'ArrowDown');
      else delete keys[key];
    }
    select(current || (hits.at(0) ?? 1));
  };
  keys.i = () => setDrawer(drawer.hidden);
  keys.Escape = () => drawer.hidden || setDrawer(false);
  pane.addEventListener('click', ({ target }) => {
    const number = /** @type {Element} */ (target).closest('.line')?.firstChild?.textContent;
    if (!number || !getSelection()?.isCollapsed) return;
    select(Number(number));
    if (lines.has(current) && !(target instanceof HTMLAnchorElement)) setDrawer(true);
  });

  const tallies = ['Lines', 'Functions', 'Branches'].map((title, at) => node.totals[2 * at + 1] > 0 &&
    h('span', 'figure', h('span', 'faint', title), tallyCell(node.totals[2 * at], node.totals[2 * at + 1])));
  const steppers = h('span', 'steppers',
    changes.length > 0 && button('Next difference', keys.d, h('kbd', '', 'd')),
    button('Instructions', keys.i, h('kbd', '', 'i')),
    misses.length > 0 && [button('Previous miss', keys.p, h('kbd', '', 'p')), button('Next miss', keys.n, h('kbd', '', 'n'))],
    hits.length > 0 && button('Next hit', keys.j, h('kbd', '', 'j')));
  const problem = piece.problem !== null
    ? `${piece.path} cannot be shown: ${piece.problem}. Pass --source-dir or --path-map to ringcov report.`
    : (piece.isChanged || rows.size > code.length) && 'This file has changed since it was compiled, so counts may be on the wrong lines.';
  return {
    title: node.name,
    tab: 'source',
    keys,
    node: h('div', 'source',
      h('header', '', breadcrumbs(node), tallies),
      problem && h('p', 'notice', problem),
      h('div', 'columns', functions, pane, piece.text !== null && overviewStrip(lines, rows.size, pane)),
      drawer,
      h('div', 'bottom', details, steppers)),
    show: (line) => {
      if (line) select(line);
      pane.focus();
    },
  };
}
