// Syntax colours for C, C++, Rust and assembly. Other languages are close enough to C.

const C_KEYWORDS = `alignas alignof asm auto break case catch class const constexpr continue default delete do else enum
  explicit extern false final for friend goto if inline namespace new noexcept nullptr operator override private
  protected public register restrict return sizeof static struct switch template this throw true try typedef typename
  typeof union using virtual volatile while NULL`;
const RUST_KEYWORDS = `as async await break const continue crate dyn else enum extern false fn for if impl in let loop
  match mod move mut pub ref return self Self static struct super trait true type unsafe use where while`;
const TYPE_NAME = /^(?:bool|char|double|float|int|long|short|signed|unsigned|void|str|[iu]size|_*[fisu](?:8|16|32|64|128)|\w+_t)$/;

const TOKEN = new RegExp([
  String.raw`(?<comment>/\*[^]*?(?:\*/|$(?![^]))|//.*)`,
  String.raw`(?<string>"(?:\\[^]|[^"\\\n])*"|'(?:\\.[0-9a-fA-F{}]*|[^'\\\n])'|(?=<)(?<=#\s*include\s*)<.*?>)`,
  String.raw`(?<directive>^[ \t]*#[ \t]*\w+)`,
  String.raw`(?<number>\b\d[\w.]*)`,
  String.raw`(?<word>[%.]?[A-Za-z_]\w*)`,
].join('|'), 'gm');

/**
 * @param {string} text
 * @param {string} path Tells the language.
 * @returns {Child[][]} The nodes of each line.
 */
function highlight(text, path) {
  const keywords = new Set((path.endsWith('.rs') ? RUST_KEYWORDS : C_KEYWORDS).split(/\s+/));
  const isAssembly = /\.(?:s|asm)$/i.test(path);
  /** @param {string} word @param {number} end */
  const kindOf = (word, end) => {
    if (text[end] === '(' && !keywords.has(word)) return 'call';
    if (!isAssembly) return keywords.has(word) ? 'keyword' : TYPE_NAME.test(word) ? 'type' : '';
    if (text[end] === ':') return 'call';
    if (word[0] === '%') return 'type';
    const before = text.slice(text.lastIndexOf('\n', end - 1) + 1, end - word.length);
    return before.trim() !== '' ? '' : word[0] === '.' ? 'directive' : 'keyword';
  };

  /** @type {Child[][]} */
  const lines = [[]];
  /** @param {string} piece @param {string} kind */
  const add = (piece, kind) => piece.split('\n').forEach((part, number) => {
    if (number > 0) lines.push([]);
    if (part) lines[lines.length - 1].push(kind ? h('span', `t-${kind}`, part) : part);
  });
  let done = 0;
  for (const match of text.matchAll(TOKEN)) {
    const groups = match.groups ?? {};
    const end = match.index + match[0].length;
    const token = groups.word && !isAssembly ? groups.word.replace(/^[%.]/, '') : match[0];
    const kind = groups.word ? kindOf(token, end) : Object.keys(groups).find((name) => groups[name]);
    if (!kind) continue;
    add(text.slice(done, end - token.length), '');
    add(token, kind);
    done = end;
  }
  add(text.slice(done), '');
  if (lines[lines.length - 1].length === 0) lines.pop();
  return lines;
}
