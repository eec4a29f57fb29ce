import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target", "**/node_modules"] },
  js.configs.recommended,
  { ignores: ["src/remote/page/**"], languageOptions: { globals: globals.node } },
  { files: ["src/remote/page/**/*.js"], languageOptions: { globals: globals.browser } },
];
