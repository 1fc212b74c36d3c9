declare module "virtual:brazier/engine" {
  export const engineUrl: string;
  export const engineVersion: string;
}

declare module "virtual:brazier/types" {
  export const typesUrl: string;
}

declare module "virtual:brazier/mnist" {
  export const mnistUrl: string;
}

declare module "virtual:brazier/recordings" {
  export const recordingsUrl: string;
}
