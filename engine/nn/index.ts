export * as functional from "../tensor/generated/nn.functional.ts";
export { Module } from "./module.ts";
export { Parameter } from "./parameter.ts";
