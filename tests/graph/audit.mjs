// Usage: node audit.mjs FOLDER_WITH_NODE_MODULES URL TOKEN
import { createRequire } from "node:module";

const [folder, url, token] = process.argv.slice(2);
const { auditServer } = createRequire(`${folder}/`)("graphql-http");
const fetchFn = (target, options = {}) =>
  fetch(target, { ...options, headers: { ...options.headers, authorization: `Bearer ${token}` } });
const results = await auditServer({ url, fetchFn });
console.log(JSON.stringify(results.map(({ name, status, reason }) => ({ name, status, reason }))));
