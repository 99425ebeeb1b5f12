export const gateway = 'http://127.0.0.1:8085';
export const token = 'plant-dashboard-example';
export const selector = '?plant//';
