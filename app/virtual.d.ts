declare module "virtual:brazier/engine" {
  export const engineUrl: string;
  export const engineVersion: string;
}

declare module "virtual:brazier/python" {
  export const engineUrl: string;
  export const loaderUrl: string;
  export const interpreterUrl: string;
  export const lockUrl: string;
  export const standardLibraryUrl: string;
  export const libraryUrl: string;
  export const analyserUrl: string;
  export const editorSourcesUrl: string;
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
