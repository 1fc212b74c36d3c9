/** One link of each format, as that release wrote it. They are never regenerated. */
export const LINKS = {
  1: "#v1.666.eJytU0Fu2zAQ_AoxJ7tgFFtBCpRJcymKXnIoULQX2wdKWstEKNIgKcuJob8XS8kBAvTYG5eYnZ2ZJS84UYjGO6i1BLnWOILCqlgXK0g43XH5Z8KINST2xlKEuqDTxhUpQsF0Rx-S-CR0FMmH-iD2wXdiiyroN0Nhi4etm0EXkQYvxiuiuE2DL1LMkNq76C0V1reLzFN4R3GxKXfLouvtIg1-uXzYOkhMXVCgc6bl1pSpv4qSIaNEpJSMa7PYhk6mZiv1sYdENG9cJONeGUmNYbLN5Wq46y0kfDCtcdpCYe8E-10sxWXE1EDNx3sxYtzxVEt1yole8GIcoyynOkXH5HNwcrpXd6NEoNjbWcNV67uagao2y24o1sEcJ3Z8P-vuaEn8-PmbLfl9GnQgqL22kcZ_bLPRictyVX6-WZc35T0kat9kCB8POswSkklZ6rOPrNPnkTnI87OuiBOJiY5TysHQh_Aeq6cUtHGPt9UTJM5Qm5Vcy3In8Qq1uZOut1aud-OO8-pIxz5QR26eXZGrD50OL1D4xUMkTjoY7RKvW7cUchL_J6PpIWRB-Xx1x0_MdHlAR43RDqqUsH7I_-Rg2gPUnUTM7BHqfuT1hpi-aWuhvkjoNlB2xRy5iFAp9CRBIfgAteIebWwfZgkcyPgXdUkoyw",
};

/** The short form, with the example that it was made from. */
export const SHORT_LINK = {
  link: "#v2.220.eJw9jsEKwjAQRP9lzkttKoL0NzyWHNJ01YVkK01axdJ_l1T0OPN4s7ti4SnJqGgNgfUmymhRV6aqQVAXS7zcxymDcJXACe2K6ESrnNB2XU3GEhpQ11BjLUH5-UWIZcxuhMQ5i952deBFfBl1cx5BSPL-p43Ag-yyLVZgn_ffdA6BMHGaw4_yy8VHKGrvkvh08OOs5QqoNAUcz6b3p6HH9gGMsEmQ",
  example: { "main.ts": "one\ntwo\nthree\n" },
};
