import js from '@eslint/js';

export default [
  js.configs.recommended,
  {
    rules: {
      // tsc knows the browser's names, and those that the page's scripts share.
      'no-undef': 'off',
      'no-unused-vars': ['error', { vars: 'local' }],
      'eqeqeq': 'error',
      'prefer-const': 'error',
      'no-eval': 'error',
      'no-restricted-properties': [
        'error',
        ...['innerHTML', 'outerHTML', 'insertAdjacentHTML'].map((property) => ({
          property,
          message: "A guest's text must stay text: build nodes with h().",
        })),
      ],
    },
  },
  { files: ['page/*.js'], languageOptions: { sourceType: 'script' } },
];
