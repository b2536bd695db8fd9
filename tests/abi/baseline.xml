<abi-corpus version='2.1'>
  <elf-function-symbols>
    <elf-symbol name='kvs_attention' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_attention_latent' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_attention_sparse' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_append' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_attend' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_attend_latent' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_attend_positions' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_attend_sparse' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_begin' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_compress' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_finish' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_indexer_scores' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_indexer_top_k' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_reserve' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_reserve_cost' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_batch_undo' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_buffer_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_buffer_data' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_buffer_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_cache_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_cache_create_for_file' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_cache_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_cache_get_layer_info' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_cache_get_usage' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_codec_codebook' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_codec_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_codec_decode' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_codec_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_codec_encode' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_codec_get_info' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_codec_rotate' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_compress' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_context_check' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_context_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_context_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_context_get_device_info' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_context_get_memory' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_context_instruction_set' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_context_threads' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_context_use_openmp' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_copy_on_device' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_copy_to_device' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_copy_to_host' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_device_supports' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_error_code' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_error_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_error_message' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_error_sequence' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_file_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_file_get_info' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_file_open' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_file_open_memory' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_file_read_token_ids' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_file_verify' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_gemv' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_graph_begin' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_graph_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_graph_end' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_graph_launch' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_host_memory' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_codec' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_get_info' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_gram' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_load' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_of_sequence' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_read' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_read_divisors' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_save' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_save_to_memory' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_scores' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_search' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_index_select_head' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_indexer_scores' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_indexer_top_k' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_instruction_set' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_lora' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_merge_states' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_page_format_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_page_format_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_page_format_get_info' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_pages_fit_divisors' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_pages_read' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_pages_seal' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_pages_seal_with' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_plan_begin' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_plan_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_plan_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_plan_get_info' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_plan_run' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_plan_run_part' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_prefix_clear' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_prefix_evict' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_prefix_find' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_prefix_get_usage' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_prefix_publish' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_profile_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_profile_get_layer' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_profile_layer_count' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_profile_load' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_profile_model' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_profile_save' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_query_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_query_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_extent' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_fork' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_load' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_move' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_private_bytes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_read' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_save' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_save_to_memory' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_shift' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_sequence_truncate' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_step_append' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_step_attend' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_step_begin' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_step_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_step_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_step_finish' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_step_undo' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_stream_create' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_stream_destroy' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_stream_synchronize' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_stream_wait' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_top_k' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_transform_vectors' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='kvs_version' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <elf-variable-symbols>
    <elf-symbol name='enum_kvs_attend_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_batch_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_code' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_device_type' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_file_kind' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_gemv_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_index_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_indexer_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_kernel_family' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_layer_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_precision' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_rope_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_scale_rule' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_scoring' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_seal_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_sparse_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_sparse_rule' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_step_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_support' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_transform_flag' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='enum_kvs_type_code' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_CONTENT_HASH_BYTES' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_LEAST_SHARE_TOKENS' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_MAX_RANK' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_MAX_SPARSE_QUERIES' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_NONE' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_NO_ADAPTER' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_PAGE_TOKENS' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_PROFILE_VERSION' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_SEALED_PAGE' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_VERSION_MAJOR' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='macro_KVS_WALK_TOKENS' size='4' type='object-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-variable-symbols>
  <abi-instr address-size='64' path='kvsift.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='a84c031d'/>
    <type-decl name='double' size-in-bits='64' id='a0eb0f08'/>
    <enum-decl name='kvs_attend_flag' id='010b1d32'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_ATTEND_NO_APPEND' value='1'/>
      <enumerator name='KVS_ATTEND_NOT_CAUSAL' value='2'/>
      <enumerator name='KVS_ATTEND_DETERMINISTIC' value='4'/>
      <enumerator name='KVS_ATTEND_NAIVE' value='8'/>
      <enumerator name='KVS_ATTEND_TREE' value='16'/>
      <enumerator name='KVS_ATTEND_CHUNK_REVEALS' value='32'/>
      <enumerator name='KVS_ATTEND_MASK_REVEALS' value='64'/>
      <enumerator name='KVS_ATTEND_HOPPER' value='128'/>
    </enum-decl>
    <enum-decl name='kvs_batch_flag' id='392b0f2c'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_BATCH_COST_ONLY' value='1'/>
    </enum-decl>
    <enum-decl name='kvs_code' id='d1a5fce6'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_OK' value='0'/>
      <enumerator name='KVS_CANCELLED' value='1'/>
      <enumerator name='KVS_INVALID_ARGUMENT' value='3'/>
      <enumerator name='KVS_NOT_FOUND' value='5'/>
      <enumerator name='KVS_PERMISSION_DENIED' value='7'/>
      <enumerator name='KVS_RESOURCE_EXHAUSTED' value='8'/>
      <enumerator name='KVS_FAILED_PRECONDITION' value='9'/>
      <enumerator name='KVS_OUT_OF_RANGE' value='11'/>
      <enumerator name='KVS_UNIMPLEMENTED' value='12'/>
      <enumerator name='KVS_INTERNAL' value='13'/>
      <enumerator name='KVS_UNAVAILABLE' value='14'/>
      <enumerator name='KVS_DATA_LOSS' value='15'/>
    </enum-decl>
    <enum-decl name='kvs_device_type' id='e522db86'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_DEVICE_CPU' value='1'/>
      <enumerator name='KVS_DEVICE_CUDA' value='2'/>
      <enumerator name='KVS_DEVICE_CUDA_HOST' value='3'/>
      <enumerator name='KVS_DEVICE_HIP' value='10'/>
      <enumerator name='KVS_DEVICE_HIP_HOST' value='11'/>
    </enum-decl>
    <enum-decl name='kvs_file_kind' id='289da664'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_FILE_SEQUENCE' value='1'/>
      <enumerator name='KVS_FILE_INDEX' value='2'/>
    </enum-decl>
    <enum-decl name='kvs_gemv_flag' id='a259e38f'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_GEMV_ACCUMULATE' value='1'/>
    </enum-decl>
    <enum-decl name='kvs_index_flag' id='b60ff338'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_INDEX_NO_CENTRING' value='1'/>
    </enum-decl>
    <enum-decl name='kvs_indexer_flag' id='34b16f5d'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_INDEXER_F32_PRODUCTS' value='1'/>
    </enum-decl>
    <enum-decl name='kvs_kernel_family' id='28f6b133'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_KERNELS_PREFILL' value='1'/>
      <enumerator name='KVS_KERNELS_DECODE' value='2'/>
      <enumerator name='KVS_KERNELS_HOPPER' value='4'/>
      <enumerator name='KVS_KERNELS_SCAN' value='8'/>
      <enumerator name='KVS_KERNELS_INDEXER' value='16'/>
      <enumerator name='KVS_KERNELS_LATENT' value='32'/>
      <enumerator name='KVS_KERNELS_GEMV' value='64'/>
    </enum-decl>
    <enum-decl name='kvs_layer_flag' id='55d953a7'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_LAYER_SHARED' value='1'/>
      <enumerator name='KVS_LAYER_VALUES_IN_KEYS' value='2'/>
    </enum-decl>
    <enum-decl name='kvs_precision' id='92a3e379'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_PRECISION_DEFAULT' value='0'/>
      <enumerator name='KVS_PRECISION_INT8' value='1'/>
    </enum-decl>
    <enum-decl name='kvs_rope_flag' id='d5e31a02'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_ROPE_INTERLEAVED' value='1'/>
    </enum-decl>
    <enum-decl name='kvs_scale_rule' id='c988c516'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_SCALE_NORM' value='0'/>
      <enumerator name='KVS_SCALE_UNBIASED' value='1'/>
      <enumerator name='KVS_SCALE_LEAST_SQUARES' value='2'/>
    </enum-decl>
    <enum-decl name='kvs_scoring' id='75f273bc'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_SCORING_UNQUANTISED' value='0'/>
      <enumerator name='KVS_SCORING_GRAM' value='1'/>
    </enum-decl>
    <enum-decl name='kvs_seal_flag' id='e4030255'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_SEAL_KEYS_ONLY' value='1'/>
      <enumerator name='KVS_SEAL_VALUES_ONLY' value='2'/>
    </enum-decl>
    <enum-decl name='kvs_sparse_flag' id='a17b3106'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_SPARSE_ALWAYS' value='1'/>
    </enum-decl>
    <enum-decl name='kvs_sparse_rule' id='becf3842'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_RULE_SAMPLE' value='0'/>
      <enumerator name='KVS_RULE_TOP_K' value='1'/>
    </enum-decl>
    <enum-decl name='kvs_step_flag' id='62265e90'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_STEP_UNDOABLE' value='1'/>
    </enum-decl>
    <enum-decl name='kvs_support' id='493e6082'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_UNSUPPORTED' value='0'/>
      <enumerator name='KVS_SUPPORTED' value='1'/>
      <enumerator name='KVS_TUNED' value='2'/>
    </enum-decl>
    <enum-decl name='kvs_transform_flag' id='e56d83fc'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_TRANSFORM_NORM' value='1'/>
      <enumerator name='KVS_TRANSFORM_HADAMARD' value='2'/>
    </enum-decl>
    <enum-decl name='kvs_type_code' id='ab6bbd15'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_TYPE_INT' value='0'/>
      <enumerator name='KVS_TYPE_UINT' value='1'/>
      <enumerator name='KVS_TYPE_FLOAT' value='2'/>
      <enumerator name='KVS_TYPE_BFLOAT' value='4'/>
      <enumerator name='KVS_TYPE_BOOL' value='6'/>
      <enumerator name='KVS_TYPE_FLOAT8_E4M3FN' value='10'/>
    </enum-decl>
    <enum-decl name='macro_KVS_CONTENT_HASH_BYTES' id='9bba8118'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_CONTENT_HASH_BYTES' value='32'/>
    </enum-decl>
    <enum-decl name='macro_KVS_LEAST_SHARE_TOKENS' id='62ef8f4a'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_LEAST_SHARE_TOKENS' value='256'/>
    </enum-decl>
    <enum-decl name='macro_KVS_MAX_RANK' id='57dbc1f3'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_MAX_RANK' value='512'/>
    </enum-decl>
    <enum-decl name='macro_KVS_MAX_SPARSE_QUERIES' id='92d170de'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_MAX_SPARSE_QUERIES' value='16'/>
    </enum-decl>
    <enum-decl name='macro_KVS_NONE' id='b6576780'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_NONE' value='-1'/>
    </enum-decl>
    <enum-decl name='macro_KVS_NO_ADAPTER' id='5474c501'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_NO_ADAPTER' value='-1'/>
    </enum-decl>
    <enum-decl name='macro_KVS_PAGE_TOKENS' id='647b3894'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_PAGE_TOKENS' value='64'/>
    </enum-decl>
    <enum-decl name='macro_KVS_PROFILE_VERSION' id='cda3eb24'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_PROFILE_VERSION' value='1'/>
    </enum-decl>
    <enum-decl name='macro_KVS_SEALED_PAGE' id='07ed29b0'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_SEALED_PAGE' value='-2147483648'/>
    </enum-decl>
    <enum-decl name='macro_KVS_VERSION_MAJOR' id='9bfaf7e0'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_VERSION_MAJOR' value='0'/>
    </enum-decl>
    <enum-decl name='macro_KVS_WALK_TOKENS' id='f7851996'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='KVS_WALK_TOKENS' value='4096'/>
    </enum-decl>
    <type-decl name='float' size-in-bits='32' id='a6c45d85'/>
    <type-decl name='int' size-in-bits='32' id='95e97e5e'/>
    <type-decl name='long int' size-in-bits='64' id='95e97e5f'/>
    <class-decl name='kvs_adapter' size-in-bits='256' is-struct='yes' visibility='default' id='9d08ca95'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='a' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='b' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='alpha' type-id='a0eb0f08' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_attend_options' size-in-bits='1088' is-struct='yes' visibility='default' id='1ab4b40b'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='scale' type-id='a6c45d85' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='softcap' type-id='a6c45d85' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='sinks' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='lse' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='kv_offsets' type-id='505bed1a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='splits' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='window' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='chunk' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='key_ranges' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='mask' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='alibi_slopes' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='threads' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='precision' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='positions' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='bias' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1024'>
        <var-decl name='sparse' type-id='600820ec' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_cache_options' size-in-bits='512' is-struct='yes' visibility='default' id='b0158b89'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='budget_bytes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='max_tokens' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='max_sequences' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='recent_format' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='recent_tokens' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='max_rollback' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='seed' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_cache_usage' size-in-bits='384' is-struct='yes' visibility='default' id='c1d9b394'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='bytes_used' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='bytes_free' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='unsealed_pages' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='sealed_pages' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='sequences' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_codec_info' size-in-bits='320' is-struct='yes' visibility='default' id='152ec445'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='record_bytes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='block_size' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='codewords' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_codec_options' size-in-bits='256' is-struct='yes' visibility='default' id='828fb5e5'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='seed' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='scale_rule' type-id='3ff5601b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='search_gains' type-id='3ff5601b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='restarts' type-id='3ff5601b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='iterations' type-id='3ff5601b' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_content' size-in-bits='384' is-struct='yes' visibility='default' id='75dec397'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='first' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='count' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='hash' type-id='d0f1c0cb' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_context_options' size-in-bits='448' is-struct='yes' visibility='default' id='ff0e8fd4'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='device' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='threads' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='instruction_set' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='parallel_for' type-id='87d50419' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='parallel_for_data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='disabled_kernels' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_device' size-in-bits='64' is-struct='yes' visibility='default' id='f42a72e8'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='type' type-id='3ff5601b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='32'>
        <var-decl name='id' type-id='3ff5601b' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_device_info' size-in-bits='576' is-struct='yes' visibility='default' id='f4d35a15'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='type' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='architecture' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='processors' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='shared_bytes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='disabled_kernels' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='failed_kernels' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='id' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='name' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_dtype' size-in-bits='32' is-struct='yes' visibility='default' id='8d0557c6'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='code' type-id='b96825af' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='8'>
        <var-decl name='bits' type-id='b96825af' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='16'>
        <var-decl name='lanes' type-id='149c6638' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_entry_pages' size-in-bits='448' is-struct='yes' visibility='default' id='cdc56ef1'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='pages' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='page_table' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='codec' type-id='a2a1f433' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='scales' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='step' type-id='10b30e42' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='layer' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_file_info' size-in-bits='896' is-struct='yes' visibility='default' id='919666ed'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='kind' type-id='3ff5601b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='96'>
        <var-decl name='version' type-id='3ff5601b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='bytes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='page_bytes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='tokens' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='model' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='adapter' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='metadata' type-id='f71c6f2c' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='metadata_count' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='token_count' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='layers' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='recent_format' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='seed' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='start' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_index_info' size-in-bits='832' is-struct='yes' visibility='default' id='f403492b'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='tokens' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='heads' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='first_head' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='layer' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='value_dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='block_size' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='codewords' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='first_coded' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='end_coded' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='bytes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='kernel' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_index_options' size-in-bits='384' is-struct='yes' visibility='default' id='a4f2d09b'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='format' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='value_format' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='seed' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='layer' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_indexer_rows' size-in-bits='384' is-struct='yes' visibility='default' id='e220355b'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='queries' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='weights' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='cutoff' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='base' type-id='a05336c0' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_keys' size-in-bits='1024' is-struct='yes' visibility='default' id='e4ebc6fa'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='keys' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='values' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='key_scales' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='value_scales' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='offsets' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='lengths' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='page_table' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='format' type-id='dd3070d8' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='sealed' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='layer' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='slot_masks' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='position_offsets' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='rope' type-id='c8e9c053' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='positions' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='bias' type-id='a05336c0' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_latent_keys' size-in-bits='384' is-struct='yes' visibility='default' id='b9a7263d'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='latents' type-id='0cd571a0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='window' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='positions' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='entries' type-id='0cd571a0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='cutoff' type-id='a05336c0' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_latent_options' size-in-bits='384' is-struct='yes' visibility='default' id='ab294895'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='indices' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='sinks' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='frequencies' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='lse' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='scale' type-id='a0eb0f08' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_layer' size-in-bits='832' is-struct='yes' visibility='default' id='4293017b'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='kv_heads' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='key_dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='value_dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='keys' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='values' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='window' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='source_layer' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='index' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='ratio' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='rope' type-id='c8e9c053' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='keep_first' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_layer_info' size-in-bits='704' is-struct='yes' visibility='default' id='e8153490'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='kv_heads' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='key_dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='value_dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='window' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='unsealed_page_bytes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='sealed_page_bytes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='kernel' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='ratio' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='keep_first' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='index' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_load_options' size-in-bits='384' is-struct='yes' visibility='default' id='334a786f'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='model' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='adapter' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='progress' type-id='30feba19' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='progress_data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='onto' type-id='015ba438' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_metadata' size-in-bits='128' is-struct='yes' visibility='default' id='2a7b80f3'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='key' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='value' type-id='80f4b756' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_open_windows' size-in-bits='320' is-struct='yes' visibility='default' id='6bf62460'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='ratio' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='state' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='state_ids' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='lengths' type-id='a05336c0' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_page_format_options' size-in-bits='320' is-struct='yes' visibility='default' id='81341d90'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='recent_format' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='seed' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='divisors' type-id='bc47ccdc' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='divisor_count' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_plan_info' size-in-bits='640' is-struct='yes' visibility='default' id='e04d4556'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='kernel' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='workspace_bytes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='max_batch' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='max_queries' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='max_keys' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='splits' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='max_splits' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='parts' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='waves_per_eu' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_plan_shape' size-in-bits='1088' is-struct='yes' visibility='default' id='65cd80c3'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='max_batch' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='max_queries' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='max_keys' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='q_heads' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='kv_heads' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='key_dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='value_dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='keys' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='values' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='window' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='splits' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='768'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='precision' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='896'>
        <var-decl name='budget_tokens' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='budget_share' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='1024'>
        <var-decl name='max_listed' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_prefix_usage' size-in-bits='512' is-struct='yes' visibility='default' id='65ce16de'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='prefixes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='bytes_stored' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='bytes_evictable' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='lookups' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='tokens_asked' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='tokens_found' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='bytes_evicted' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_profile_layer' size-in-bits='448' is-struct='yes' visibility='default' id='e5503589'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='kv_heads' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='key_dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='value_dim' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='keys' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='values' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='budget_share' type-id='a0eb0f08' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_prompt' size-in-bits='512' is-struct='yes' visibility='default' id='17021c7c'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='token_ids' type-id='1f526493' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='token_count' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='model' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='adapter' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='salt' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='contents' type-id='0926ddda' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='content_count' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_rope' size-in-bits='320' is-struct='yes' visibility='default' id='b64db34a'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='frequencies' type-id='a6370261' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='frequency_count' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='start' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_save_options' size-in-bits='640' is-struct='yes' visibility='default' id='e4dc855a'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='model' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='adapter' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='metadata' type-id='f71c6f2c' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='metadata_count' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='token_ids' type-id='1f526493' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='token_count' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='progress' type-id='30feba19' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='progress_data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='start' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_seal_options' size-in-bits='256' is-struct='yes' visibility='default' id='8dae65ea'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='live_slots' type-id='713a56f5' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='threads' type-id='9da381c4' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_sparse_options' size-in-bits='704' is-struct='yes' visibility='default' id='44272273'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='budget_tokens' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='budget_share' type-id='a0eb0f08' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='seed' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='rule' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='dense' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='tokens_read' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='sampled_share' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='positions' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='640'>
        <var-decl name='probabilities' type-id='a05336c0' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_step_options' size-in-bits='448' is-struct='yes' visibility='default' id='bffada59'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='max_batch' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='max_queries' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='max_keys' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='max_rows' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='workspace_bytes' type-id='9da381c4' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_tensor' size-in-bits='384' is-struct='yes' visibility='default' id='14edf8ef'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='data' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='device' type-id='8611f7e9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='ndim' type-id='3ff5601b' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='160'>
        <var-decl name='dtype' type-id='94f7b84d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='shape' type-id='505bed1a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='strides' type-id='505bed1a' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='byte_offset' type-id='9c313c2d' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='kvs_transform' size-in-bits='384' is-struct='yes' visibility='default' id='b423e4ee'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='struct_size' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='flags' type-id='9c313c2d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='norm_weights' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='frequencies' type-id='a05336c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='snap' type-id='80f4b756' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='epsilon' type-id='a0eb0f08' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__int32_t' type-id='95e97e5e' id='33f57a65'/>
    <typedef-decl name='__int64_t' type-id='95e97e5f' id='0c9942d2'/>
    <typedef-decl name='__uint16_t' type-id='f0981eeb' id='253c2d2a'/>
    <typedef-decl name='__uint64_t' type-id='f0981eec' id='8910171f'/>
    <typedef-decl name='__uint8_t' type-id='002ac4a6' id='c51d6389'/>
    <typedef-decl name='int32_t' type-id='33f57a65' id='3ff5601b'/>
    <typedef-decl name='int64_t' type-id='0c9942d2' id='9da381c4'/>
    <typedef-decl name='kvs_adapter' type-id='9d08ca95' id='2554ceba'/>
    <typedef-decl name='kvs_attend_options' type-id='1ab4b40b' id='f93fad2a'/>
    <typedef-decl name='kvs_buffer' type-id='8fdda400' id='9c91d3f9'/>
    <typedef-decl name='kvs_cache' type-id='7f812a34' id='eda38c17'/>
    <typedef-decl name='kvs_cache_options' type-id='b0158b89' id='b8d903e6'/>
    <typedef-decl name='kvs_cache_usage' type-id='c1d9b394' id='0465cd8f'/>
    <typedef-decl name='kvs_codec' type-id='4f049358' id='cc7d43fb'/>
    <typedef-decl name='kvs_codec_info' type-id='152ec445' id='4f775c10'/>
    <typedef-decl name='kvs_codec_options' type-id='828fb5e5' id='2d2093f2'/>
    <typedef-decl name='kvs_content' type-id='75dec397' id='a5812f04'/>
    <typedef-decl name='kvs_context' type-id='7a0a5681' id='a9b74f4a'/>
    <typedef-decl name='kvs_context_options' type-id='ff0e8fd4' id='6846ceeb'/>
    <typedef-decl name='kvs_device' type-id='f42a72e8' id='8611f7e9'/>
    <typedef-decl name='kvs_device_info' type-id='f4d35a15' id='54099e7a'/>
    <typedef-decl name='kvs_dtype' type-id='8d0557c6' id='94f7b84d'/>
    <typedef-decl name='kvs_entry_pages' type-id='cdc56ef1' id='b28ce9fa'/>
    <typedef-decl name='kvs_error' type-id='d7105e00' id='bae3504b'/>
    <typedef-decl name='kvs_file' type-id='5e63c670' id='3b36c59d'/>
    <typedef-decl name='kvs_file_info' type-id='919666ed' id='75932416'/>
    <typedef-decl name='kvs_graph' type-id='c2d6c75e' id='d86dddb1'/>
    <typedef-decl name='kvs_index' type-id='dbbb4d3a' id='5f11ffd9'/>
    <typedef-decl name='kvs_index_info' type-id='f403492b' id='e65fa2ea'/>
    <typedef-decl name='kvs_index_options' type-id='a4f2d09b' id='eae5d8fc'/>
    <typedef-decl name='kvs_indexer_rows' type-id='e220355b' id='ae9c7c42'/>
    <typedef-decl name='kvs_keys' type-id='e4ebc6fa' id='f658648b'/>
    <typedef-decl name='kvs_latent_keys' type-id='b9a7263d' id='a01fa7a2'/>
    <typedef-decl name='kvs_latent_options' type-id='ab294895' id='f371c930'/>
    <typedef-decl name='kvs_layer' type-id='4293017b' id='ef1f1bac'/>
    <typedef-decl name='kvs_layer_info' type-id='e8153490' id='722ad5b1'/>
    <typedef-decl name='kvs_load_options' type-id='334a786f' id='0107334a'/>
    <typedef-decl name='kvs_metadata' type-id='2a7b80f3' id='f4fbe01e'/>
    <typedef-decl name='kvs_open_windows' type-id='6bf62460' id='690cbf0d'/>
    <typedef-decl name='kvs_page_format' type-id='ca46e835' id='89ca5912'/>
    <typedef-decl name='kvs_page_format_options' type-id='81341d90' id='ba9dd703'/>
    <typedef-decl name='kvs_parallel_for_fn' type-id='21094ba1' id='87d50419'/>
    <typedef-decl name='kvs_plan' type-id='d8ec14dd' id='669436dc'/>
    <typedef-decl name='kvs_plan_info' type-id='e04d4556' id='a0e131e1'/>
    <typedef-decl name='kvs_plan_shape' type-id='65cd80c3' id='910a554a'/>
    <typedef-decl name='kvs_prefix_usage' type-id='65ce16de' id='2920c36f'/>
    <typedef-decl name='kvs_profile' type-id='540364bb' id='4a5d24ec'/>
    <typedef-decl name='kvs_profile_layer' type-id='e5503589' id='235f0ed2'/>
    <typedef-decl name='kvs_progress_fn' type-id='ccb77b5b' id='30feba19'/>
    <typedef-decl name='kvs_prompt' type-id='17021c7c' id='f97087c1'/>
    <typedef-decl name='kvs_query' type-id='7c6037da' id='d9b13ed1'/>
    <typedef-decl name='kvs_rope' type-id='b64db34a' id='baca957b'/>
    <typedef-decl name='kvs_save_options' type-id='e4dc855a' id='ba278387'/>
    <typedef-decl name='kvs_seal_options' type-id='8dae65ea' id='3b233563'/>
    <typedef-decl name='kvs_sequence' type-id='450d50b7' id='b0064932'/>
    <typedef-decl name='kvs_sparse_options' type-id='44272273' id='35b0c81e'/>
    <typedef-decl name='kvs_step' type-id='d39b6984' id='543efca1'/>
    <typedef-decl name='kvs_step_options' type-id='bffada59' id='3d2e3bb4'/>
    <typedef-decl name='kvs_task_fn' type-id='1ed1e4cd' id='0459c207'/>
    <typedef-decl name='kvs_tensor' type-id='14edf8ef' id='83e41d5a'/>
    <typedef-decl name='kvs_thread_count_fn' type-id='1db260e5' id='9d2d6fe8'/>
    <typedef-decl name='kvs_transform' type-id='b423e4ee' id='d008b275'/>
    <typedef-decl name='uint16_t' type-id='253c2d2a' id='149c6638'/>
    <typedef-decl name='uint64_t' type-id='8910171f' id='9c313c2d'/>
    <typedef-decl name='uint8_t' type-id='c51d6389' id='b96825af'/>
    <array-type-def dimensions='1' type-id='b96825af' size-in-bits='256' id='d0f1c0cb'>
      <subrange length='32' type-id='f0981eec' id='ae5bde82'/>
    </array-type-def>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='9cac1fee'/>
    <type-decl name='unsigned char' size-in-bits='8' id='002ac4a6'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='f0981eec'/>
    <type-decl name='unsigned short int' size-in-bits='16' id='f0981eeb'/>
    <qualified-type-def type-id='a84c031d' const='yes' id='9b45d938'/>
    <pointer-type-def type-id='9b45d938' size-in-bits='64' id='80f4b756'/>
    <qualified-type-def type-id='a0eb0f08' const='yes' id='c80c3491'/>
    <pointer-type-def type-id='c80c3491' size-in-bits='64' id='a6370261'/>
    <qualified-type-def type-id='a6c45d85' const='yes' id='73f3791e'/>
    <pointer-type-def type-id='73f3791e' size-in-bits='64' id='bc47ccdc'/>
    <qualified-type-def type-id='3ff5601b' const='yes' id='922df12b'/>
    <pointer-type-def type-id='922df12b' size-in-bits='64' id='1f526493'/>
    <qualified-type-def type-id='9da381c4' const='yes' id='f07b7694'/>
    <pointer-type-def type-id='f07b7694' size-in-bits='64' id='505bed1a'/>
    <qualified-type-def type-id='2554ceba' const='yes' id='1d7362ea'/>
    <pointer-type-def type-id='1d7362ea' size-in-bits='64' id='1ca47440'/>
    <qualified-type-def type-id='1ca47440' const='yes' id='c4375413'/>
    <pointer-type-def type-id='c4375413' size-in-bits='64' id='1c1995bb'/>
    <qualified-type-def type-id='f93fad2a' const='yes' id='e5b87b1a'/>
    <pointer-type-def type-id='e5b87b1a' size-in-bits='64' id='d169ec90'/>
    <qualified-type-def type-id='9c91d3f9' const='yes' id='320ec5e9'/>
    <pointer-type-def type-id='320ec5e9' size-in-bits='64' id='904151f9'/>
    <qualified-type-def type-id='eda38c17' const='yes' id='3c2580a7'/>
    <pointer-type-def type-id='3c2580a7' size-in-bits='64' id='3c095df7'/>
    <qualified-type-def type-id='b8d903e6' const='yes' id='43503b36'/>
    <pointer-type-def type-id='43503b36' size-in-bits='64' id='134d0d14'/>
    <qualified-type-def type-id='cc7d43fb' const='yes' id='db0066cb'/>
    <pointer-type-def type-id='db0066cb' size-in-bits='64' id='a2a1f433'/>
    <qualified-type-def type-id='2d2093f2' const='yes' id='c1d99cc2'/>
    <pointer-type-def type-id='c1d99cc2' size-in-bits='64' id='11920138'/>
    <qualified-type-def type-id='a5812f04' const='yes' id='304e3ad4'/>
    <pointer-type-def type-id='304e3ad4' size-in-bits='64' id='0926ddda'/>
    <qualified-type-def type-id='a9b74f4a' const='yes' id='3434a93a'/>
    <pointer-type-def type-id='3434a93a' size-in-bits='64' id='3ee62430'/>
    <qualified-type-def type-id='6846ceeb' const='yes' id='f1bbac9b'/>
    <pointer-type-def type-id='f1bbac9b' size-in-bits='64' id='3b70daa3'/>
    <qualified-type-def type-id='54099e7a' const='yes' id='7dc1600a'/>
    <pointer-type-def type-id='7dc1600a' size-in-bits='64' id='176a5260'/>
    <qualified-type-def type-id='b28ce9fa' const='yes' id='d4ea4bca'/>
    <pointer-type-def type-id='d4ea4bca' size-in-bits='64' id='0cd571a0'/>
    <qualified-type-def type-id='bae3504b' const='yes' id='070859fb'/>
    <pointer-type-def type-id='070859fb' size-in-bits='64' id='e3256403'/>
    <qualified-type-def type-id='3b36c59d' const='yes' id='2651114d'/>
    <pointer-type-def type-id='2651114d' size-in-bits='64' id='b89e6525'/>
    <qualified-type-def type-id='5f11ffd9' const='yes' id='bca76749'/>
    <pointer-type-def type-id='bca76749' size-in-bits='64' id='5e87c0d9'/>
    <qualified-type-def type-id='eae5d8fc' const='yes' id='801c65ac'/>
    <pointer-type-def type-id='801c65ac' size-in-bits='64' id='32b3d1f2'/>
    <qualified-type-def type-id='ae9c7c42' const='yes' id='97ef0ff2'/>
    <pointer-type-def type-id='97ef0ff2' size-in-bits='64' id='0555f108'/>
    <qualified-type-def type-id='f658648b' const='yes' id='bea9f5fb'/>
    <pointer-type-def type-id='bea9f5fb' size-in-bits='64' id='f68df803'/>
    <qualified-type-def type-id='a01fa7a2' const='yes' id='37caacd2'/>
    <pointer-type-def type-id='37caacd2' size-in-bits='64' id='cc0e4a68'/>
    <qualified-type-def type-id='f371c930' const='yes' id='6aac66a0'/>
    <pointer-type-def type-id='6aac66a0' size-in-bits='64' id='77656b3e'/>
    <qualified-type-def type-id='ef1f1bac' const='yes' id='bdeada7c'/>
    <pointer-type-def type-id='bdeada7c' size-in-bits='64' id='4eb5b562'/>
    <qualified-type-def type-id='4eb5b562' const='yes' id='beb088ed'/>
    <pointer-type-def type-id='beb088ed' size-in-bits='64' id='f6e75145'/>
    <qualified-type-def type-id='0107334a' const='yes' id='68fede7a'/>
    <pointer-type-def type-id='68fede7a' size-in-bits='64' id='9937f7f0'/>
    <qualified-type-def type-id='f4fbe01e' const='yes' id='068eff8e'/>
    <pointer-type-def type-id='068eff8e' size-in-bits='64' id='f71c6f2c'/>
    <qualified-type-def type-id='690cbf0d' const='yes' id='ac91ff5d'/>
    <pointer-type-def type-id='ac91ff5d' size-in-bits='64' id='20d52855'/>
    <qualified-type-def type-id='89ca5912' const='yes' id='45edb2e2'/>
    <pointer-type-def type-id='45edb2e2' size-in-bits='64' id='dd3070d8'/>
    <qualified-type-def type-id='ba9dd703' const='yes' id='c1eda1d3'/>
    <pointer-type-def type-id='c1eda1d3' size-in-bits='64' id='4215fafb'/>
    <qualified-type-def type-id='669436dc' const='yes' id='c9ad00ec'/>
    <pointer-type-def type-id='c9ad00ec' size-in-bits='64' id='415837b2'/>
    <qualified-type-def type-id='910a554a' const='yes' id='fe932e7a'/>
    <pointer-type-def type-id='fe932e7a' size-in-bits='64' id='11b1e7f0'/>
    <qualified-type-def type-id='4a5d24ec' const='yes' id='865770bc'/>
    <pointer-type-def type-id='865770bc' size-in-bits='64' id='11a63c22'/>
    <qualified-type-def type-id='235f0ed2' const='yes' id='99a268c2'/>
    <pointer-type-def type-id='99a268c2' size-in-bits='64' id='c2ab2538'/>
    <qualified-type-def type-id='c2ab2538' const='yes' id='8e141a4b'/>
    <pointer-type-def type-id='8e141a4b' size-in-bits='64' id='0aa586b3'/>
    <qualified-type-def type-id='f97087c1' const='yes' id='2615c671'/>
    <pointer-type-def type-id='2615c671' size-in-bits='64' id='4f474141'/>
    <qualified-type-def type-id='d9b13ed1' const='yes' id='30e7ffa1'/>
    <pointer-type-def type-id='30e7ffa1' size-in-bits='64' id='883747d1'/>
    <qualified-type-def type-id='baca957b' const='yes' id='1e317e6b'/>
    <pointer-type-def type-id='1e317e6b' size-in-bits='64' id='c8e9c053'/>
    <qualified-type-def type-id='ba278387' const='yes' id='672b55b7'/>
    <pointer-type-def type-id='672b55b7' size-in-bits='64' id='0637c627'/>
    <qualified-type-def type-id='3b233563' const='yes' id='f67b48b3'/>
    <pointer-type-def type-id='f67b48b3' size-in-bits='64' id='9d1348db'/>
    <qualified-type-def type-id='b0064932' const='yes' id='d43b4dc2'/>
    <pointer-type-def type-id='d43b4dc2' size-in-bits='64' id='015ba438'/>
    <qualified-type-def type-id='44272273' const='yes' id='397a9ece'/>
    <qualified-type-def type-id='35b0c81e' const='yes' id='397a9ecf'/>
    <pointer-type-def type-id='397a9ece' size-in-bits='64' id='600820ec'/>
    <pointer-type-def type-id='397a9ecf' size-in-bits='64' id='600820ed'/>
    <qualified-type-def type-id='3d2e3bb4' const='yes' id='798d8b04'/>
    <pointer-type-def type-id='798d8b04' size-in-bits='64' id='87d2196a'/>
    <qualified-type-def type-id='83e41d5a' const='yes' id='49ed266a'/>
    <pointer-type-def type-id='49ed266a' size-in-bits='64' id='a05336c0'/>
    <qualified-type-def type-id='d008b275' const='yes' id='347da9c5'/>
    <pointer-type-def type-id='347da9c5' size-in-bits='64' id='90d2833d'/>
    <qualified-type-def type-id='9c313c2d' const='yes' id='c3b7ba7d'/>
    <pointer-type-def type-id='c3b7ba7d' size-in-bits='64' id='713a56f5'/>
    <pointer-type-def type-id='a6c45d85' size-in-bits='64' id='361f7a7d'/>
    <pointer-type-def type-id='3ff5601b' size-in-bits='64' id='4aafb922'/>
    <pointer-type-def type-id='9da381c4' size-in-bits='64' id='cb785ebf'/>
    <pointer-type-def type-id='9c91d3f9' size-in-bits='64' id='532264b6'/>
    <pointer-type-def type-id='532264b6' size-in-bits='64' id='7b246194'/>
    <pointer-type-def type-id='eda38c17' size-in-bits='64' id='42c671b2'/>
    <pointer-type-def type-id='42c671b2' size-in-bits='64' id='b664d248'/>
    <pointer-type-def type-id='0465cd8f' size-in-bits='64' id='519e0ac2'/>
    <pointer-type-def type-id='cc7d43fb' size-in-bits='64' id='0dea638e'/>
    <pointer-type-def type-id='0dea638e' size-in-bits='64' id='8bfadb2c'/>
    <pointer-type-def type-id='4f775c10' size-in-bits='64' id='df195765'/>
    <pointer-type-def type-id='a9b74f4a' size-in-bits='64' id='73e2bd29'/>
    <pointer-type-def type-id='73e2bd29' size-in-bits='64' id='70ef8bb9'/>
    <pointer-type-def type-id='54099e7a' size-in-bits='64' id='aa6b9865'/>
    <pointer-type-def type-id='bae3504b' size-in-bits='64' id='f70d5496'/>
    <pointer-type-def type-id='3b36c59d' size-in-bits='64' id='68a1c406'/>
    <pointer-type-def type-id='68a1c406' size-in-bits='64' id='e2a7d144'/>
    <pointer-type-def type-id='75932416' size-in-bits='64' id='552d378d'/>
    <pointer-type-def type-id='d86dddb1' size-in-bits='64' id='bf404f34'/>
    <pointer-type-def type-id='bf404f34' size-in-bits='64' id='303c8c3a'/>
    <pointer-type-def type-id='5f11ffd9' size-in-bits='64' id='0e045108'/>
    <pointer-type-def type-id='0e045108' size-in-bits='64' id='32cbb886'/>
    <pointer-type-def type-id='e65fa2ea' size-in-bits='64' id='2445d0db'/>
    <pointer-type-def type-id='722ad5b1' size-in-bits='64' id='01dc0966'/>
    <pointer-type-def type-id='89ca5912' size-in-bits='64' id='d7374ae5'/>
    <pointer-type-def type-id='d7374ae5' size-in-bits='64' id='9b0ac3dd'/>
    <pointer-type-def type-id='669436dc' size-in-bits='64' id='adf621ad'/>
    <pointer-type-def type-id='adf621ad' size-in-bits='64' id='6176c785'/>
    <pointer-type-def type-id='a0e131e1' size-in-bits='64' id='4c52cb7c'/>
    <pointer-type-def type-id='2920c36f' size-in-bits='64' id='bb6367a4'/>
    <pointer-type-def type-id='4a5d24ec' size-in-bits='64' id='a2712f9b'/>
    <pointer-type-def type-id='a2712f9b' size-in-bits='64' id='692e13a3'/>
    <pointer-type-def type-id='235f0ed2' size-in-bits='64' id='a883b801'/>
    <pointer-type-def type-id='d9b13ed1' size-in-bits='64' id='ed9798c8'/>
    <pointer-type-def type-id='ed9798c8' size-in-bits='64' id='e7a5abc6'/>
    <pointer-type-def type-id='b0064932' size-in-bits='64' id='dcab9e8f'/>
    <qualified-type-def type-id='dcab9e8f' const='yes' id='7d29b89c'/>
    <pointer-type-def type-id='7d29b89c' size-in-bits='64' id='beadc682'/>
    <pointer-type-def type-id='dcab9e8f' size-in-bits='64' id='072abdbf'/>
    <pointer-type-def type-id='543efca1' size-in-bits='64' id='10b30e42'/>
    <pointer-type-def type-id='10b30e42' size-in-bits='64' id='b1dfadb8'/>
    <pointer-type-def type-id='276427e1' size-in-bits='64' id='1db260e5'/>
    <pointer-type-def type-id='0c319a47' size-in-bits='64' id='ccb77b5b'/>
    <pointer-type-def type-id='2922fb19' size-in-bits='64' id='1ed1e4cd'/>
    <pointer-type-def type-id='2cbe96ed' size-in-bits='64' id='21094ba1'/>
    <pointer-type-def type-id='48b5725f' size-in-bits='64' id='eaa32e2f'/>
    <pointer-type-def type-id='eaa32e2f' size-in-bits='64' id='63e171df'/>
    <class-decl name='kvs_buffer' is-struct='yes' visibility='default' is-declaration-only='yes' id='8fdda400'/>
    <class-decl name='kvs_cache' is-struct='yes' visibility='default' is-declaration-only='yes' id='7f812a34'/>
    <class-decl name='kvs_codec' is-struct='yes' visibility='default' is-declaration-only='yes' id='4f049358'/>
    <class-decl name='kvs_context' is-struct='yes' visibility='default' is-declaration-only='yes' id='7a0a5681'/>
    <class-decl name='kvs_error' is-struct='yes' visibility='default' is-declaration-only='yes' id='d7105e00'/>
    <class-decl name='kvs_file' is-struct='yes' visibility='default' is-declaration-only='yes' id='5e63c670'/>
    <class-decl name='kvs_graph' is-struct='yes' visibility='default' is-declaration-only='yes' id='c2d6c75e'/>
    <class-decl name='kvs_index' is-struct='yes' visibility='default' is-declaration-only='yes' id='dbbb4d3a'/>
    <class-decl name='kvs_page_format' is-struct='yes' visibility='default' is-declaration-only='yes' id='ca46e835'/>
    <class-decl name='kvs_plan' is-struct='yes' visibility='default' is-declaration-only='yes' id='d8ec14dd'/>
    <class-decl name='kvs_profile' is-struct='yes' visibility='default' is-declaration-only='yes' id='540364bb'/>
    <class-decl name='kvs_query' is-struct='yes' visibility='default' is-declaration-only='yes' id='7c6037da'/>
    <class-decl name='kvs_sequence' is-struct='yes' visibility='default' is-declaration-only='yes' id='450d50b7'/>
    <class-decl name='kvs_step' is-struct='yes' visibility='default' is-declaration-only='yes' id='d39b6984'/>
    <type-decl name='void' id='48b5725f'/>
    <function-decl name='kvs_version' mangled-name='kvs_version' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_version'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='kvs_error_code' mangled-name='kvs_error_code' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_error_code'>
      <parameter type-id='e3256403'/>
      <return type-id='3ff5601b'/>
    </function-decl>
    <function-decl name='kvs_error_message' mangled-name='kvs_error_message' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_error_message'>
      <parameter type-id='e3256403'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='kvs_error_sequence' mangled-name='kvs_error_sequence' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_error_sequence'>
      <parameter type-id='e3256403'/>
      <return type-id='9da381c4'/>
    </function-decl>
    <function-decl name='kvs_error_destroy' mangled-name='kvs_error_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_error_destroy'>
      <parameter type-id='f70d5496'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_instruction_set' mangled-name='kvs_instruction_set' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_instruction_set'>
      <parameter type-id='9da381c4'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='kvs_host_memory' mangled-name='kvs_host_memory' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_host_memory'>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_context_create' mangled-name='kvs_context_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_context_create'>
      <parameter type-id='3b70daa3'/>
      <parameter type-id='70ef8bb9'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_context_destroy' mangled-name='kvs_context_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_context_destroy'>
      <parameter type-id='73e2bd29'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_context_use_openmp' mangled-name='kvs_context_use_openmp' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_context_use_openmp'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='9d2d6fe8'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_context_threads' mangled-name='kvs_context_threads' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_context_threads'>
      <parameter type-id='3ee62430'/>
      <return type-id='9da381c4'/>
    </function-decl>
    <function-decl name='kvs_context_instruction_set' mangled-name='kvs_context_instruction_set' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_context_instruction_set'>
      <parameter type-id='3ee62430'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='kvs_cache_create' mangled-name='kvs_cache_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_cache_create'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='f6e75145'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='134d0d14'/>
      <parameter type-id='b664d248'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_cache_destroy' mangled-name='kvs_cache_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_cache_destroy'>
      <parameter type-id='42c671b2'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_cache_get_usage' mangled-name='kvs_cache_get_usage' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_cache_get_usage'>
      <parameter type-id='3c095df7'/>
      <parameter type-id='519e0ac2'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_cache_get_layer_info' mangled-name='kvs_cache_get_layer_info' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_cache_get_layer_info'>
      <parameter type-id='3c095df7'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='01dc0966'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_create' mangled-name='kvs_sequence_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_create'>
      <parameter type-id='42c671b2'/>
      <parameter type-id='072abdbf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_fork' mangled-name='kvs_sequence_fork' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_fork'>
      <parameter type-id='dcab9e8f'/>
      <parameter type-id='072abdbf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_destroy' mangled-name='kvs_sequence_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_destroy'>
      <parameter type-id='dcab9e8f'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_sequence_extent' mangled-name='kvs_sequence_extent' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_extent'>
      <parameter type-id='015ba438'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='cb785ebf'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_private_bytes' mangled-name='kvs_sequence_private_bytes' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_private_bytes'>
      <parameter type-id='015ba438'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_truncate' mangled-name='kvs_sequence_truncate' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_truncate'>
      <parameter type-id='dcab9e8f'/>
      <parameter type-id='9da381c4'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_shift' mangled-name='kvs_sequence_shift' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_shift'>
      <parameter type-id='dcab9e8f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_read' mangled-name='kvs_sequence_read' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_read'>
      <parameter type-id='015ba438'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_reserve_cost' mangled-name='kvs_batch_reserve_cost' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_reserve_cost'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_reserve' mangled-name='kvs_batch_reserve' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_reserve'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_begin' mangled-name='kvs_batch_begin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_begin'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9c313c2d'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_finish' mangled-name='kvs_batch_finish' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_finish'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_undo' mangled-name='kvs_batch_undo' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_undo'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_append' mangled-name='kvs_batch_append' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_append'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_attend' mangled-name='kvs_batch_attend' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_attend'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='d169ec90'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_codec_create' mangled-name='kvs_codec_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_codec_create'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='80f4b756'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='11920138'/>
      <parameter type-id='8bfadb2c'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_codec_destroy' mangled-name='kvs_codec_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_codec_destroy'>
      <parameter type-id='0dea638e'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_codec_get_info' mangled-name='kvs_codec_get_info' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_codec_get_info'>
      <parameter type-id='a2a1f433'/>
      <parameter type-id='df195765'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_codec_codebook' mangled-name='kvs_codec_codebook' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_codec_codebook'>
      <parameter type-id='a2a1f433'/>
      <return type-id='bc47ccdc'/>
    </function-decl>
    <function-decl name='kvs_codec_encode' mangled-name='kvs_codec_encode' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_codec_encode'>
      <parameter type-id='a2a1f433'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_codec_decode' mangled-name='kvs_codec_decode' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_codec_decode'>
      <parameter type-id='a2a1f433'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_codec_rotate' mangled-name='kvs_codec_rotate' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_codec_rotate'>
      <parameter type-id='a2a1f433'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='3ff5601b'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_context_check' mangled-name='kvs_context_check' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_context_check'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_context_get_memory' mangled-name='kvs_context_get_memory' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_context_get_memory'>
      <parameter type-id='3ee62430'/>
      <parameter type-id='cb785ebf'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_buffer_create' mangled-name='kvs_buffer_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_buffer_create'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='7b246194'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_buffer_destroy' mangled-name='kvs_buffer_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_buffer_destroy'>
      <parameter type-id='532264b6'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_buffer_data' mangled-name='kvs_buffer_data' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_buffer_data'>
      <parameter type-id='904151f9'/>
      <return type-id='eaa32e2f'/>
    </function-decl>
    <function-decl name='kvs_copy_to_device' mangled-name='kvs_copy_to_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_copy_to_device'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_copy_to_host' mangled-name='kvs_copy_to_host' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_copy_to_host'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_copy_on_device' mangled-name='kvs_copy_on_device' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_copy_on_device'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_stream_create' mangled-name='kvs_stream_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_stream_create'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='63e171df'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_stream_destroy' mangled-name='kvs_stream_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_stream_destroy'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_stream_synchronize' mangled-name='kvs_stream_synchronize' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_stream_synchronize'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_stream_wait' mangled-name='kvs_stream_wait' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_stream_wait'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_graph_begin' mangled-name='kvs_graph_begin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_graph_begin'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_graph_end' mangled-name='kvs_graph_end' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_graph_end'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='303c8c3a'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_graph_launch' mangled-name='kvs_graph_launch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_graph_launch'>
      <parameter type-id='bf404f34'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_graph_destroy' mangled-name='kvs_graph_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_graph_destroy'>
      <parameter type-id='bf404f34'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_batch_attend_sparse' mangled-name='kvs_batch_attend_sparse' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_attend_sparse'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='d169ec90'/>
      <parameter type-id='600820ed'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_attend_positions' mangled-name='kvs_batch_attend_positions' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_attend_positions'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='d169ec90'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_step_create' mangled-name='kvs_step_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_step_create'>
      <parameter type-id='42c671b2'/>
      <parameter type-id='87d2196a'/>
      <parameter type-id='b1dfadb8'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_step_destroy' mangled-name='kvs_step_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_step_destroy'>
      <parameter type-id='10b30e42'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_step_begin' mangled-name='kvs_step_begin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_step_begin'>
      <parameter type-id='10b30e42'/>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_step_append' mangled-name='kvs_step_append' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_step_append'>
      <parameter type-id='10b30e42'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_step_attend' mangled-name='kvs_step_attend' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_step_attend'>
      <parameter type-id='10b30e42'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='d169ec90'/>
      <parameter type-id='600820ed'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_step_finish' mangled-name='kvs_step_finish' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_step_finish'>
      <parameter type-id='10b30e42'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_step_undo' mangled-name='kvs_step_undo' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_step_undo'>
      <parameter type-id='10b30e42'/>
      <parameter type-id='9da381c4'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_transform_vectors' mangled-name='kvs_transform_vectors' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_transform_vectors'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='90d2833d'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_compress' mangled-name='kvs_batch_compress' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_compress'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='90d2833d'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_compress' mangled-name='kvs_compress' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_compress'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='90d2833d'/>
      <parameter type-id='20d52855'/>
      <parameter type-id='0cd571a0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_create' mangled-name='kvs_index_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_create'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='32b3d1f2'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='32cbb886'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_of_sequence' mangled-name='kvs_index_of_sequence' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_of_sequence'>
      <parameter type-id='015ba438'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='32cbb886'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_select_head' mangled-name='kvs_index_select_head' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_select_head'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='32cbb886'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_destroy' mangled-name='kvs_index_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_destroy'>
      <parameter type-id='0e045108'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_index_get_info' mangled-name='kvs_index_get_info' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_get_info'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='2445d0db'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_codec' mangled-name='kvs_index_codec' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_codec'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='8bfadb2c'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_gram' mangled-name='kvs_index_gram' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_gram'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_read' mangled-name='kvs_index_read' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_read'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_read_divisors' mangled-name='kvs_index_read_divisors' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_read_divisors'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='361f7a7d'/>
      <parameter type-id='9da381c4'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_query_create' mangled-name='kvs_query_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_query_create'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='3ff5601b'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='e7a5abc6'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_query_destroy' mangled-name='kvs_query_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_query_destroy'>
      <parameter type-id='ed9798c8'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_index_scores' mangled-name='kvs_index_scores' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_scores'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='883747d1'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_search' mangled-name='kvs_index_search' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_search'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='883747d1'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_save' mangled-name='kvs_sequence_save' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_save'>
      <parameter type-id='015ba438'/>
      <parameter type-id='80f4b756'/>
      <parameter type-id='0637c627'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_save_to_memory' mangled-name='kvs_sequence_save_to_memory' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_save_to_memory'>
      <parameter type-id='015ba438'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='0637c627'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_save' mangled-name='kvs_index_save' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_save'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='80f4b756'/>
      <parameter type-id='0637c627'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_save_to_memory' mangled-name='kvs_index_save_to_memory' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_save_to_memory'>
      <parameter type-id='5e87c0d9'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='0637c627'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_file_open' mangled-name='kvs_file_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_file_open'>
      <parameter type-id='80f4b756'/>
      <parameter type-id='e2a7d144'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_file_open_memory' mangled-name='kvs_file_open_memory' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_file_open_memory'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='e2a7d144'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_file_destroy' mangled-name='kvs_file_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_file_destroy'>
      <parameter type-id='68a1c406'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_file_get_info' mangled-name='kvs_file_get_info' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_file_get_info'>
      <parameter type-id='b89e6525'/>
      <parameter type-id='552d378d'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_file_read_token_ids' mangled-name='kvs_file_read_token_ids' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_file_read_token_ids'>
      <parameter type-id='b89e6525'/>
      <parameter type-id='4aafb922'/>
      <parameter type-id='9da381c4'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_file_verify' mangled-name='kvs_file_verify' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_file_verify'>
      <parameter type-id='b89e6525'/>
      <parameter type-id='30feba19'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_load' mangled-name='kvs_sequence_load' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_load'>
      <parameter type-id='42c671b2'/>
      <parameter type-id='b89e6525'/>
      <parameter type-id='9937f7f0'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='072abdbf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_sequence_move' mangled-name='kvs_sequence_move' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_sequence_move'>
      <parameter type-id='dcab9e8f'/>
      <parameter type-id='42c671b2'/>
      <parameter type-id='015ba438'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_cache_create_for_file' mangled-name='kvs_cache_create_for_file' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_cache_create_for_file'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='b89e6525'/>
      <parameter type-id='134d0d14'/>
      <parameter type-id='b664d248'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_index_load' mangled-name='kvs_index_load' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_index_load'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='b89e6525'/>
      <parameter type-id='9937f7f0'/>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='32cbb886'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_indexer_scores' mangled-name='kvs_indexer_scores' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_indexer_scores'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='0555f108'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='0cd571a0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_indexer_top_k' mangled-name='kvs_indexer_top_k' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_indexer_top_k'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='0555f108'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='0cd571a0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_indexer_scores' mangled-name='kvs_batch_indexer_scores' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_indexer_scores'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='0555f108'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_indexer_top_k' mangled-name='kvs_batch_indexer_top_k' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_indexer_top_k'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='0555f108'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_page_format_create' mangled-name='kvs_page_format_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_page_format_create'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='4eb5b562'/>
      <parameter type-id='4215fafb'/>
      <parameter type-id='9b0ac3dd'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_page_format_destroy' mangled-name='kvs_page_format_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_page_format_destroy'>
      <parameter type-id='d7374ae5'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_page_format_get_info' mangled-name='kvs_page_format_get_info' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_page_format_get_info'>
      <parameter type-id='dd3070d8'/>
      <parameter type-id='01dc0966'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_pages_fit_divisors' mangled-name='kvs_pages_fit_divisors' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_pages_fit_divisors'>
      <parameter type-id='dd3070d8'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='361f7a7d'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_pages_seal' mangled-name='kvs_pages_seal' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_pages_seal'>
      <parameter type-id='dd3070d8'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_pages_seal_with' mangled-name='kvs_pages_seal_with' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_pages_seal_with'>
      <parameter type-id='dd3070d8'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9d1348db'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_pages_read' mangled-name='kvs_pages_read' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_pages_read'>
      <parameter type-id='dd3070d8'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_attention' mangled-name='kvs_attention' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_attention'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='f68df803'/>
      <parameter type-id='d169ec90'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_attention_sparse' mangled-name='kvs_attention_sparse' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_attention_sparse'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='f68df803'/>
      <parameter type-id='d169ec90'/>
      <parameter type-id='600820ed'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_batch_attend_latent' mangled-name='kvs_batch_attend_latent' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_batch_attend_latent'>
      <parameter type-id='beadc682'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='505bed1a'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='77656b3e'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_attention_latent' mangled-name='kvs_attention_latent' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_attention_latent'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='cc0e4a68'/>
      <parameter type-id='77656b3e'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_gemv' mangled-name='kvs_gemv' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_gemv'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='9c313c2d'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_lora' mangled-name='kvs_lora' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_lora'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='1c1995bb'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_merge_states' mangled-name='kvs_merge_states' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_merge_states'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_context_get_device_info' mangled-name='kvs_context_get_device_info' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_context_get_device_info'>
      <parameter type-id='3ee62430'/>
      <parameter type-id='aa6b9865'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_device_supports' mangled-name='kvs_device_supports' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_device_supports'>
      <parameter type-id='176a5260'/>
      <parameter type-id='80f4b756'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='4aafb922'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_plan_create' mangled-name='kvs_plan_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_plan_create'>
      <parameter type-id='176a5260'/>
      <parameter type-id='11b1e7f0'/>
      <parameter type-id='6176c785'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_plan_destroy' mangled-name='kvs_plan_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_plan_destroy'>
      <parameter type-id='adf621ad'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_plan_get_info' mangled-name='kvs_plan_get_info' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_plan_get_info'>
      <parameter type-id='415837b2'/>
      <parameter type-id='4c52cb7c'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_plan_run' mangled-name='kvs_plan_run' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_plan_run'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='415837b2'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='f68df803'/>
      <parameter type-id='d169ec90'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_plan_begin' mangled-name='kvs_plan_begin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_plan_begin'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='415837b2'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='f68df803'/>
      <parameter type-id='d169ec90'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_plan_run_part' mangled-name='kvs_plan_run_part' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_plan_run_part'>
      <parameter type-id='415837b2'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='9da381c4'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_prefix_publish' mangled-name='kvs_prefix_publish' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_prefix_publish'>
      <parameter type-id='dcab9e8f'/>
      <parameter type-id='4f474141'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_prefix_find' mangled-name='kvs_prefix_find' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_prefix_find'>
      <parameter type-id='42c671b2'/>
      <parameter type-id='4f474141'/>
      <parameter type-id='cb785ebf'/>
      <parameter type-id='072abdbf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_prefix_evict' mangled-name='kvs_prefix_evict' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_prefix_evict'>
      <parameter type-id='42c671b2'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='cb785ebf'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_prefix_clear' mangled-name='kvs_prefix_clear' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_prefix_clear'>
      <parameter type-id='42c671b2'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_prefix_get_usage' mangled-name='kvs_prefix_get_usage' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_prefix_get_usage'>
      <parameter type-id='3c095df7'/>
      <parameter type-id='bb6367a4'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_profile_load' mangled-name='kvs_profile_load' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_profile_load'>
      <parameter type-id='80f4b756'/>
      <parameter type-id='692e13a3'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_profile_destroy' mangled-name='kvs_profile_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_profile_destroy'>
      <parameter type-id='a2712f9b'/>
      <return type-id='48b5725f'/>
    </function-decl>
    <function-decl name='kvs_profile_layer_count' mangled-name='kvs_profile_layer_count' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_profile_layer_count'>
      <parameter type-id='11a63c22'/>
      <return type-id='9da381c4'/>
    </function-decl>
    <function-decl name='kvs_profile_model' mangled-name='kvs_profile_model' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_profile_model'>
      <parameter type-id='11a63c22'/>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='kvs_profile_get_layer' mangled-name='kvs_profile_get_layer' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_profile_get_layer'>
      <parameter type-id='11a63c22'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='a883b801'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_profile_save' mangled-name='kvs_profile_save' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_profile_save'>
      <parameter type-id='80f4b756'/>
      <parameter type-id='0aa586b3'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='80f4b756'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <function-decl name='kvs_top_k' mangled-name='kvs_top_k' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='kvs_top_k'>
      <parameter type-id='73e2bd29'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='a05336c0'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='f70d5496'/>
    </function-decl>
    <var-decl name='enum_kvs_device_type' type-id='e522db86' mangled-name='enum_kvs_device_type' visibility='default' elf-symbol-id='enum_kvs_device_type'/>
    <var-decl name='enum_kvs_type_code' type-id='ab6bbd15' mangled-name='enum_kvs_type_code' visibility='default' elf-symbol-id='enum_kvs_type_code'/>
    <var-decl name='enum_kvs_attend_flag' type-id='010b1d32' mangled-name='enum_kvs_attend_flag' visibility='default' elf-symbol-id='enum_kvs_attend_flag'/>
    <var-decl name='enum_kvs_precision' type-id='92a3e379' mangled-name='enum_kvs_precision' visibility='default' elf-symbol-id='enum_kvs_precision'/>
    <var-decl name='enum_kvs_code' type-id='d1a5fce6' mangled-name='enum_kvs_code' visibility='default' elf-symbol-id='enum_kvs_code'/>
    <var-decl name='enum_kvs_kernel_family' type-id='28f6b133' mangled-name='enum_kvs_kernel_family' visibility='default' elf-symbol-id='enum_kvs_kernel_family'/>
    <var-decl name='enum_kvs_rope_flag' type-id='d5e31a02' mangled-name='enum_kvs_rope_flag' visibility='default' elf-symbol-id='enum_kvs_rope_flag'/>
    <var-decl name='enum_kvs_layer_flag' type-id='55d953a7' mangled-name='enum_kvs_layer_flag' visibility='default' elf-symbol-id='enum_kvs_layer_flag'/>
    <var-decl name='enum_kvs_batch_flag' type-id='392b0f2c' mangled-name='enum_kvs_batch_flag' visibility='default' elf-symbol-id='enum_kvs_batch_flag'/>
    <var-decl name='enum_kvs_scale_rule' type-id='c988c516' mangled-name='enum_kvs_scale_rule' visibility='default' elf-symbol-id='enum_kvs_scale_rule'/>
    <var-decl name='enum_kvs_sparse_rule' type-id='becf3842' mangled-name='enum_kvs_sparse_rule' visibility='default' elf-symbol-id='enum_kvs_sparse_rule'/>
    <var-decl name='enum_kvs_sparse_flag' type-id='a17b3106' mangled-name='enum_kvs_sparse_flag' visibility='default' elf-symbol-id='enum_kvs_sparse_flag'/>
    <var-decl name='enum_kvs_step_flag' type-id='62265e90' mangled-name='enum_kvs_step_flag' visibility='default' elf-symbol-id='enum_kvs_step_flag'/>
    <var-decl name='enum_kvs_transform_flag' type-id='e56d83fc' mangled-name='enum_kvs_transform_flag' visibility='default' elf-symbol-id='enum_kvs_transform_flag'/>
    <var-decl name='enum_kvs_index_flag' type-id='b60ff338' mangled-name='enum_kvs_index_flag' visibility='default' elf-symbol-id='enum_kvs_index_flag'/>
    <var-decl name='enum_kvs_scoring' type-id='75f273bc' mangled-name='enum_kvs_scoring' visibility='default' elf-symbol-id='enum_kvs_scoring'/>
    <var-decl name='enum_kvs_file_kind' type-id='289da664' mangled-name='enum_kvs_file_kind' visibility='default' elf-symbol-id='enum_kvs_file_kind'/>
    <var-decl name='enum_kvs_indexer_flag' type-id='34b16f5d' mangled-name='enum_kvs_indexer_flag' visibility='default' elf-symbol-id='enum_kvs_indexer_flag'/>
    <var-decl name='enum_kvs_seal_flag' type-id='e4030255' mangled-name='enum_kvs_seal_flag' visibility='default' elf-symbol-id='enum_kvs_seal_flag'/>
    <var-decl name='enum_kvs_gemv_flag' type-id='a259e38f' mangled-name='enum_kvs_gemv_flag' visibility='default' elf-symbol-id='enum_kvs_gemv_flag'/>
    <var-decl name='enum_kvs_support' type-id='493e6082' mangled-name='enum_kvs_support' visibility='default' elf-symbol-id='enum_kvs_support'/>
    <var-decl name='macro_KVS_CONTENT_HASH_BYTES' type-id='9bba8118' mangled-name='macro_KVS_CONTENT_HASH_BYTES' visibility='default' elf-symbol-id='macro_KVS_CONTENT_HASH_BYTES'/>
    <var-decl name='macro_KVS_LEAST_SHARE_TOKENS' type-id='62ef8f4a' mangled-name='macro_KVS_LEAST_SHARE_TOKENS' visibility='default' elf-symbol-id='macro_KVS_LEAST_SHARE_TOKENS'/>
    <var-decl name='macro_KVS_MAX_RANK' type-id='57dbc1f3' mangled-name='macro_KVS_MAX_RANK' visibility='default' elf-symbol-id='macro_KVS_MAX_RANK'/>
    <var-decl name='macro_KVS_MAX_SPARSE_QUERIES' type-id='92d170de' mangled-name='macro_KVS_MAX_SPARSE_QUERIES' visibility='default' elf-symbol-id='macro_KVS_MAX_SPARSE_QUERIES'/>
    <var-decl name='macro_KVS_NONE' type-id='b6576780' mangled-name='macro_KVS_NONE' visibility='default' elf-symbol-id='macro_KVS_NONE'/>
    <var-decl name='macro_KVS_NO_ADAPTER' type-id='5474c501' mangled-name='macro_KVS_NO_ADAPTER' visibility='default' elf-symbol-id='macro_KVS_NO_ADAPTER'/>
    <var-decl name='macro_KVS_PAGE_TOKENS' type-id='647b3894' mangled-name='macro_KVS_PAGE_TOKENS' visibility='default' elf-symbol-id='macro_KVS_PAGE_TOKENS'/>
    <var-decl name='macro_KVS_PROFILE_VERSION' type-id='cda3eb24' mangled-name='macro_KVS_PROFILE_VERSION' visibility='default' elf-symbol-id='macro_KVS_PROFILE_VERSION'/>
    <var-decl name='macro_KVS_SEALED_PAGE' type-id='07ed29b0' mangled-name='macro_KVS_SEALED_PAGE' visibility='default' elf-symbol-id='macro_KVS_SEALED_PAGE'/>
    <var-decl name='macro_KVS_VERSION_MAJOR' type-id='9bfaf7e0' mangled-name='macro_KVS_VERSION_MAJOR' visibility='default' elf-symbol-id='macro_KVS_VERSION_MAJOR'/>
    <var-decl name='macro_KVS_WALK_TOKENS' type-id='f7851996' mangled-name='macro_KVS_WALK_TOKENS' visibility='default' elf-symbol-id='macro_KVS_WALK_TOKENS'/>
    <function-type size-in-bits='64' id='276427e1'>
      <return type-id='3ff5601b'/>
    </function-type>
    <function-type size-in-bits='64' id='0c319a47'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='9da381c4'/>
      <return type-id='3ff5601b'/>
    </function-type>
    <function-type size-in-bits='64' id='2922fb19'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <return type-id='48b5725f'/>
    </function-type>
    <function-type size-in-bits='64' id='2cbe96ed'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='9da381c4'/>
      <parameter type-id='0459c207'/>
      <parameter type-id='eaa32e2f'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
</abi-corpus>
