package main

import _ "github.com/sluice/sluice/execute/cuda" // It adds the device, in a build with the tag cuda.
