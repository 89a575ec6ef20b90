// The search for files, functions and modules. The list of functions is loaded when it is first used.

const MAX_MATCHES = 40;

/** @typedef {{rank: number, name: string, place: string, isHit: boolean, href: string}} Match */

/** Lower is better; -1 is no match. @param {string} name @param {string} words In lower case. */
function rankOf(name, words) {
  const at = name.toLowerCase().indexOf(words);
  return at < 0 ? -1 : name.length === words.length ? 0 : at === 0 ? 1 : 2;
}

/** @param {string} query @param {FunctionsPiece} functions @returns {Match[]} */
function findMatches(query, functions) {
  const [, words = '', line] = /^(.*?)(?::(\d+))?$/.exec(query.trim().toLowerCase()) ?? [];
  /** @type {Match[]} */
  const matches = [];
  for (const [path, totals] of index.files) {
    if (rankOf(path, words) < 0) continue;
    const name = path.slice(path.lastIndexOf('/') + 1);
    const rank = path.toLowerCase().endsWith(`/${words}`) ? 0 : rankOf(name, words);
    matches.push({ rank: rank < 0 ? 3 : rank, name, place: path, isHit: totals[0] > 0, href: sourceLink(path, Number(line)) });
  }
  index.modules.forEach(({ name }, number) => {
    const rank = rankOf(name, words);
    if (rank >= 0) matches.push({ rank, name, place: 'module', isHit: true, href: `#modules/${number}` });
  });
  const links = index.files.map(([path]) => sourceLink(path));
  for (const [name, file, first, isHit] of functions) {
    const rank = rankOf(name, words);
    if (rank < 0) continue;
    matches.push({ rank, name, place: `${index.files[file][0]}:${first}`, isHit: isHit === 1, href: `${links[file]}:${first}` });
  }
  matches.sort((a, b) => a.rank - b.rank || Number(b.isHit) - Number(a.isHit) || a.name.length - b.name.length);
  return matches.slice(0, MAX_MATCHES);
}

function setUpSearch() {
  const [input, list] = [/** @type {HTMLInputElement} */ (byId('search')), byId('found')];
  /** @type {HTMLAnchorElement[]} */
  let options = [];
  let chosen = 0;
  const functions = () => /** @type {Promise<FunctionsPiece>} */ (load('functions')).catch(() => []);

  /** @param {boolean} isOpen */
  const setOpen = (isOpen) => {
    list.hidden = !isOpen;
    input.setAttribute('aria-expanded', String(isOpen));
  };
  /** @param {number} number */
  const choose = (number) => {
    chosen = (number + options.length) % options.length;
    options.forEach((option, each) => option.setAttribute('aria-selected', String(each === chosen)));
    options[chosen]?.scrollIntoView({ block: 'nearest' });
    input.setAttribute('aria-activedescendant', options[chosen]?.id ?? '');
  };
  const update = async () => {
    const known = await functions();
    const hasQuery = input.value.trim() !== '';
    options = (hasQuery ? findMatches(input.value, known) : []).map(({ name, place, isHit, href }, number) =>
      h('a', { id: `match-${number}`, class: isHit ? 'hit' : 'missed', role: 'option', tabindex: '-1', href },
        h('span', 'mark', MARKS[isHit ? 'hit' : 'missed']), h('span', 'code', name), h('small', '', place)));
    list.replaceChildren(...(options.length > 0 ? options : [h('p', 'faint', 'Nothing has that name.')]));
    setOpen(hasQuery && document.activeElement === input);
    choose(0);
  };
  let updated = Promise.resolve();

  input.oninput = input.onfocus = () => (updated = update());
  input.addEventListener('blur', () => setOpen(false));
  // Keeps the focus in the input, or the list would close before the click.
  list.addEventListener('mousedown', (event) => event.preventDefault());
  list.addEventListener('click', () => input.blur());
  input.addEventListener('keydown', (event) => {
    if (event.key === 'ArrowDown' || event.key === 'ArrowUp') choose(chosen + (event.key === 'ArrowDown' ? 1 : -1));
    else if (event.key === 'Enter') updated.then(() => options[chosen]?.click());
    else if (event.key === 'Escape') input.blur();
    else return;
    event.preventDefault();
  });
}
