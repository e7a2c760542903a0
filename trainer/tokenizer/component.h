#pragma once

#include "trainer/tokenizer/common/component.h"
