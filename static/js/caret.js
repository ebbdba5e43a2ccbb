// Keeps a caret on its own line when other people's lines are merged into the text around it.

const CONTEXT = 20;

/** How many lines next to `index` in `before` also stand next to `candidate` in `after`. */
function agreement(before, index, after, candidate) {
  let count = 0;
  for (const step of [-1, 1]) {
    for (let far = step; Math.abs(far) <= CONTEXT && before[index + far] === after[candidate + far]; far += step) count += 1;
  }
  return count;
}

/** Of the lines that read as the one at `index` did, the one whose neighbours agree most, and then the nearest. */
function sameLine(before, index, after) {
  let best;
  let bestScore = -Infinity;
  after.forEach((line, candidate) => {
    if (line !== before[index]) return;
    const score = agreement(before, index, after, candidate) - Math.abs(candidate - index) / (after.length + before.length);
    if (score > bestScore) [best, bestScore] = [candidate, score];
  });
  return best;
}

/** The number that a line of the text `before` has in the text `after`. One that was changed goes by a line above it. */
export function movedLine(before, index, after) {
  const oldLines = before.split("\n");
  const newLines = after.split("\n");
  for (let anchor = index; anchor >= Math.max(0, index - CONTEXT); anchor -= 1) {
    const found = sameLine(oldLines, anchor, newLines);
    if (found !== undefined) return Math.min(found + index - anchor, newLines.length - 1);
  }
  return Math.min(index, newLines.length - 1);
}

/** The same for an offset into the text. */
export function movedCaret(before, caret, after) {
  if (before === after) return caret;
  const above = before.slice(0, caret).split("\n");
  const lines = after.split("\n");
  const line = movedLine(before, above.length - 1, after);
  const start = lines.slice(0, line).reduce((length, text) => length + text.length + 1, 0);
  return start + Math.min(above.at(-1).length, lines[line].length);
}
