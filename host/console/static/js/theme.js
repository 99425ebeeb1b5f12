// Light or dark: as the system has it, until the operator chooses.

const KEY = 'sluice.theme';
const system = matchMedia('(prefers-color-scheme: dark)');

/** @param {HTMLElement} button */
export function offerTheme(button) {
  const isDark = () => (localStorage.getItem(KEY) ?? (system.matches ? 'dark' : 'light')) === 'dark';
  const apply = () => {
    document.documentElement.style.colorScheme = isDark() ? 'dark' : 'light';
    button.textContent = isDark() ? 'Light theme' : 'Dark theme';
  };
  button.addEventListener('click', () => {
    localStorage.setItem(KEY, isDark() ? 'light' : 'dark');
    apply();
  });
  system.addEventListener('change', apply);
  apply();
}
