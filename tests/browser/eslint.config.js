// Paths are relative to the repository's root, where scripts/checks/dashboard runs ESLint.

import js from '@eslint/js';
import globals from 'globals';

const markupSinks = ['innerHTML', 'outerHTML', 'insertAdjacentHTML', 'setHTMLUnsafe'];
const unowned = ['addEventListener', 'fetch', 'history', 'setInterval', 'setTimeout'];

export default [
  { ignores: ['dashboard/vendor/'] },
  js.configs.recommended,
  { rules: { eqeqeq: 'error', 'no-shadow': 'error', 'no-var': 'error', 'prefer-const': 'error' } },
  {
    files: ['dashboard/*.js'],
    languageOptions: { globals: globals.browser },
    rules: {
      'no-restricted-properties': ['error', ...markupSinks.map((property) => ({ property, message: 'Row text must stay text.' }))],
      // Preact would set these as properties, also from a template.
      'no-restricted-syntax': [
        'error',
        { selector: 'TemplateElement[value.raw=/(inner|outer)HTML/i]', message: 'Row text must stay text.' },
        { selector: 'Property[key.name=/(inner|outer)HTML/i]', message: 'Row text must stay text.' },
      ],
      'no-restricted-globals': ['error', ...unowned.map((name) => ({ name, message: 'Use a View or a Feed, which ends it.' }))],
    },
  },
  { files: ['dashboard/{address,request,view}.js'], rules: { 'no-restricted-globals': 'off' } },
  { files: ['tests/browser/*.js'], languageOptions: { globals: globals.node } },
];
