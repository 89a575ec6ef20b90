// Shows the view that the address names: #source/PATH:LINE, #modules/N, #modules/N/PAGE/ADDRESS, #processes, or the overview.

/** @type {{place: string, view: View} | null} */
let shown = null;

/** @param {string} place @returns {View | Promise<View>} */
function viewOf(place) {
  const [, section, rest] = /^([^/]*)\/?(.*)$/.exec(place) ?? [];
  const node = section === 'source' && nodesByPath.get(decodeURIComponent(rest));
  if (node) return node.file !== null ? sourceView(node) : folderView(rest === '' ? treeTop() : node);
  if (place === '') return overviewView();
  if (place === 'processes') return processesView();
  if (place === 'modules') return modulesView();
  if (section === 'modules' && /^\d+$/.test(rest) && index.modules[Number(rest)]) return moduleView(Number(rest));
  const [, module, page, start] = (section === 'modules' && /^(\d+)\/(\d+)\/(.*)$/.exec(rest)) || [];
  if (index.modules[Number(module)]) return listingView(Number(module), Number(page), decodeURIComponent(start ?? ''));
  throw new Error(`This report has no ${decodeURIComponent(place)}.`);
}

/** @param {unknown} error @returns {View} */
function errorView(error) {
  const message = error instanceof Error ? error.message : String(error);
  return { title: 'Not found', tab: 'overview', node: h('div', 'page', h('p', { class: 'notice', role: 'alert' }, message)) };
}

async function route() {
  const address = location.hash;
  const [, place = '', line] = /^#?(.*?)(?::(\d+))?$/.exec(address) ?? [];
  if (shown?.place !== place) {
    const view = await Promise.resolve(place).then(viewOf).catch(errorView);
    if (location.hash !== address) return;
    shown = { place, view };
    document.title = `${view.title} · ringcov`;
    for (const tab of document.querySelectorAll('[data-tab]')) {
      tab.setAttribute('aria-current', tab.getAttribute('data-tab') === view.tab ? 'page' : 'false');
    }
    byId('view').replaceChildren(view.node);
    byId('view').scrollTop = 0;
    byId('view').focus();
  }
  shown.view.show?.(line ? Number(line) : null);
}

/** A page from file:// may have no storage. @param {(storage: Storage) => void} use */
function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    // The choice then lasts until the page is closed.
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  const theme = (dataset.theme = isDark ? 'light' : 'dark');
  withStorage((storage) => storage.setItem('ringcov-theme', theme));
}

function setUpControls() {
  const help = /** @type {HTMLDialogElement} */ (byId('help'));
  const search = /** @type {HTMLInputElement} */ (byId('search'));
  byId('theme').addEventListener('click', switchTheme);
  byId('show-help').addEventListener('click', () => help.showModal());
  const startSearch = () => {
    search.focus();
    search.select();
  };
  document.addEventListener('keydown', (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || help.open || event.target instanceof HTMLInputElement) return;
    /** @type {Record<string, (() => void) | undefined>} */
    const keys = { '/': startSearch, '?': () => help.showModal(), 't': switchTheme, ...shown?.view.keys };
    if (keys[event.key]) event.preventDefault();
    keys[event.key]?.();
  });
}

withStorage((storage) => {
  const theme = storage.getItem('ringcov-theme');
  if (theme) document.documentElement.dataset.theme = theme;
});
load('index').then((piece) => {
  index = /** @type {IndexPiece} */ (piece);
  buildTree();
  setUpControls();
  setUpSearch();
  addEventListener('hashchange', route);
  return route();
}, (error) => byId('view').replaceChildren(errorView(error).node));
