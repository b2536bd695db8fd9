#pragma once

#include "backend/attention_args.h"
